id: wr.routine-feedback-resolution
name: Resolve feedback
version: 1.0.0
description: >-
  Decide each point of a review on the evidence, make the changes that are right, and answer the
  rest.
metaGuidance:
  - Whoever asked sees only the last step's notes, so make those complete in themselves.
  - If a deliverable is named as a file and you may write files, save it there as well as in your notes.

steps:
  - id: decide
    title: Decide each point
    prompt: |
      Split the feedback into single points, and merge those with one cause. Check each against the
      work itself, reproducing any defect that it claims. Then decide: accept it, decline it with
      evidence, or defer it as true but out of scope. Where two points conflict, say which wins and
      why.

  - id: resolve
    title: Make the changes and answer
    prompt: |
      Make the accepted changes, most serious first, and wherever else the same fault occurs. Run
      the checks again. If you were asked only to assess the feedback, describe the changes instead.

      Deliverable: {deliverableName}

      List every point with its decision and either the place of the change or the reason for making
      none. End with the results of the checks, and what needs the reviewer's answer.
