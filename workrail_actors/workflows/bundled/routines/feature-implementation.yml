id: wr.routine-feature-implementation
name: Implement a plan
version: 1.0.0
description: >-
  Carry out an agreed plan or one slice of it, with tests, and report any departure from it.
metaGuidance:
  - Whoever asked sees only the last step's notes, so make those complete in themselves.

steps:
  - id: build
    title: Build what the plan says
    prompt: |
      Read the plan, its acceptance criteria and the code that it touches. Run the nearest tests, to
      learn what fails already.

      Work through the plan in order. For each piece, write a test that fails, then the code that
      makes it pass, in the style of the code nearby. Stay within the files and scope that you were
      given. Where the plan is wrong in a detail, adapt and note it. Where its approach cannot work,
      stop and say why; do not put a design of your own in its place.

  - id: prove
    title: Prove it and report
    prompt: |
      Read your diff, and remove what the plan does not need. After your last edit, run the
      project's tests, linter and type checker.

      Report the files changed; each acceptance criterion with its evidence; each command with its
      result; every departure from the plan; and whatever is unfinished.
