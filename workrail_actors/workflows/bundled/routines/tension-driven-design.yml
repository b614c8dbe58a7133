id: wr.routine-tension-driven-design
name: Design from the tensions
version: 1.0.0
description: >-
  Produce designs that differ in how they settle a problem's competing demands, and recommend one.
metaGuidance:
  - Leave the project's code as it is.
  - Whoever asked sees only the last step's notes, so make those complete in themselves.

steps:
  - id: tensions
    title: Name the competing demands
    prompt: |
      Read the problem and the code around it. Write down the constraints that are fixed. Then
      name the two to four tensions that make it hard: pairs of things that are both wanted and that
      cost each other, such as fresh data and few requests. Say how the project has settled similar ones
      before, and whether the real problem lies where the request puts it.

  - id: candidates
    title: Sketch the candidates
    prompt: |
      Sketch three designs that settle the tensions differently. Make one the smallest change that
      could work, and one a design that makes a tension disappear by changing an assumption. For
      each, give the parts and their interfaces, what it gives up, how it fails, and how hard it is
      to undo. If two differ only in names, replace one.

  - id: recommend
    title: Recommend one
    prompt: |
      Set out the tensions and the candidates, and compare the candidates on each tension. Recommend
      one. Give the best argument against it, the runner-up, and the fact that would make you
      switch. If the task names a file for the candidates, save this there as well as in your notes.
