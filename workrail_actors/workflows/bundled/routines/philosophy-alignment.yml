id: wr.routine-philosophy-alignment
name: Check against the project's principles
version: 1.0.0
description: >-
  Compare a design, plan or change with the principles that the project or its owner has written
  down.
metaGuidance:
  - Leave the project's code as it is.
  - Whoever asked sees only the last step's notes, so make those complete in themselves.
  - If a deliverable is named as a file and you may write files, save it there as well as in your notes.

steps:
  - id: compare
    title: Compare the work with the principles
    prompt: |
      Collect the principles from your inputs, the agent instruction files, the contributor docs and
      the decision records, noting where each is written. If there are none, infer the conventions
      from the code and mark them as inferred. Add no preferences of your own.

      For each principle that applies to the work, find where the work keeps or breaks it. Distinguish a
      clear breach from a choice between two principles that conflict.

  - id: findings
    title: Report the breaches
    prompt: |
      Deliverable: {deliverableName}

      List the breaches, most costly first: the principle and its source, the place in the work, the
      harm, and the smallest correction. Then list the conflicts between principles, and whether the
      work chose well. If it keeps them all, say so in a line.
