id: wr.routine-parallel-work-partitioning
name: Split work for parallel agents
version: 1.0.0
description: >-
  Divide a task into parts that can be done in parallel without conflicts, or say that it should
  not be divided.
metaGuidance:
  - Leave the project's code as it is.
  - Whoever asked sees only the last step's notes, so make those complete in themselves.
  - If a deliverable is named as a file and you may write files, save it there as well as in your notes.

steps:
  - id: dependencies
    title: Find what depends on what
    prompt: |
      List the pieces of the work. For each, find the files that it writes and the results that it
      needs from other pieces. Look for the shared things that are easy to miss: lock files,
      schemas, generated code, test fixtures, ports. Pieces that write the same file must be in one
      part, or be done in sequence.

  - id: partition
    title: Write the partition
    prompt: |
      Deliverable: {deliverableName}

      Say what must be done first, such as fixing a shared interface. Give each part a brief that a
      stranger could work from: its goal, the files that it alone writes, its inputs, and the check
      that proves it done. End with the order of merging and the check on the whole. If splitting
      would cost more than it saves, say that instead.
