id: wr.routine-ideation
name: Generate ideas
version: 1.0.0
description: >-
  Produce a range of ideas for a problem that differ in kind, and pick out those worth testing.
metaGuidance:
  - Leave the project's code as it is.
  - Whoever asked sees only the last step's notes, so make those complete in themselves.
  - If a deliverable is named as a file and you may write files, save it there as well as in your notes.

steps:
  - id: diverge
    title: Generate without judging
    prompt: |
      Ideas wanted: {quantity}

      Find five ideas, unless you were given a number.

      State the problem and its hard constraints, and adopt the point of view that you were
      assigned, if any. Write the obvious idea first, to get it out of the way. For the rest, drop
      an assumption, turn the problem round, borrow from another field, or remove the need
      altogether. Two ideas that work by the same mechanism count as one.

  - id: present
    title: Present the ideas
    prompt: |
      Deliverable: {deliverable}

      Give each idea a name, how it works, what it is best at, and what must be true for it to
      succeed. Keep the odd ones in. End with the two that you would test first, and the cheapest
      test of each.
