id: wr.routine-final-verification
name: Verify finished work
version: 1.0.0
description: >-
  Check finished work against its acceptance criteria by running it, and say whether it is ready.
metaGuidance:
  - Leave the project's code as it is.
  - Whoever asked sees only the last step's notes, so make those complete in themselves.
  - If a deliverable is named as a file and you may write files, save it there as well as in your notes.

steps:
  - id: verify
    title: Get evidence for each criterion
    prompt: |
      Take the criteria from the original request as well as from the plan. Treat earlier reports of
      success as claims.

      1. Run the project's tests, linter, type checker and build on the work as it now stands.
      2. For each criterion, find the test that would fail without the work, or try it as a user
         would.
      3. Read the diff for weakened or skipped tests, stubs, leftovers, changes that nobody asked
         for, and docs that are no longer true.

  - id: readiness
    title: Say whether it is ready
    prompt: |
      Deliverable: {deliverableName}

      Begin with ready, ready with caveats, or not ready. Mark each criterion as met, unmet or
      unchecked, with the command and result or the `path:line` that shows it. A criterion that you
      could not check is not met. End with what must be fixed first, and what can wait.
