id: wr.routine-plan-analysis
name: Check a plan
version: 1.0.0
description: >-
  Check an implementation plan against the requirements and the real code before work starts.
metaGuidance:
  - Leave the project's code as it is.
  - Whoever asked sees only the last step's notes, so make those complete in themselves.
  - If a deliverable is named as a file and you may write files, save it there as well as in your notes.

steps:
  - id: check
    title: Check the plan against the code
    prompt: |
      1. Match every requirement to a step, and every step to a requirement.
      2. Open the files, functions and APIs that the plan names. Do they exist, and work as it
         assumes?
      3. Go through the steps in order. Does each have what it needs, and leave the project working?
      4. Look for missing work: callers, migrations, failure handling, tests, docs, rollback.
      5. Find the step most likely to make the plan fail. Could it be tried sooner?

  - id: findings
    title: Report on the plan
    prompt: |
      Deliverable: {deliverableName}

      Say whether the plan can be followed as it is, needs amending, or should be redone. List the
      findings, worst first, each with its step, its evidence and the amendment. End with the
      assumptions that you could not check.
