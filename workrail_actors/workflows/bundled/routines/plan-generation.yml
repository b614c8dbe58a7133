id: wr.routine-plan-generation
name: Write a plan
version: 1.0.0
description: >-
  Turn a task or a chosen design into small, ordered steps, each with the test that proves it.
metaGuidance:
  - Leave the project's code as it is.
  - Whoever asked sees only the last step's notes, so make those complete in themselves.
  - If a deliverable is named as a file and you may write files, save it there as well as in your notes.

steps:
  - id: survey
    title: Survey the work
    prompt: |
      Write down what will count as done, what is out of scope and what must keep working. Read the
      code that will change, its callers and its tests, and find what can be reused. Settle now any
      unknown that could change the approach. Follow the design or point of view that you were
      given.

  - id: plan
    title: Write the plan
    prompt: |
      Deliverable: {deliverableName}

      Give the approach in a paragraph. Then give the steps, riskiest first where their order is
      free, each small enough to review alone and leaving the project working. Name each step's
      files, its change and the test that proves it. End with the risks, how to roll back, and the open
      questions.
