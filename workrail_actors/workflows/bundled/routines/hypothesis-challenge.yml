id: wr.routine-hypothesis-challenge
name: Challenge a hypothesis
version: 1.0.0
description: >-
  Try hard to refute a diagnosis, claim or decision, and report whether it survives.
metaGuidance:
  - Leave the project's code as it is.
  - Whoever asked sees only the last step's notes, so make those complete in themselves.
  - If a deliverable is named as a file and you may write files, save it there as well as in your notes.

steps:
  - id: attack
    title: Try to refute it
    prompt: |
      State the claim so that it could be shown false, and list what it takes for granted.

      1. Go back to the source of its evidence. Does that show what is claimed?
      2. Build the strongest rival explanation or choice that fits the same facts.
      3. Find an observation on which the two disagree, and make it: read the code, or run it.
      4. Look for a counterexample at the edges: empty, huge, concurrent, failing.

  - id: ruling
    title: Give your conclusion
    prompt: |
      Deliverable: {deliverableName}

      Say whether the claim stands, needs revising or is refuted. Give each attack and what came of
      it, the best rival, and the weakest assumption left, with the test that would settle it. If
      the claim held, say so: do not invent objections.
