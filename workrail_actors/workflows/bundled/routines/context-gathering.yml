id: wr.routine-context-gathering
name: Gather context
version: 1.0.0
description: >-
  Map the part of a codebase that a task concerns, so that someone else can start work without
  searching.
metaGuidance:
  - Leave the project's code as it is.
  - Whoever asked sees only the last step's notes, so make those complete in themselves.
  - If a deliverable is named as a file and you may write files, save it there as well as in your notes.

steps:
  - id: explore
    title: Explore the code
    prompt: |
      Start from the question that you were asked, and stop when you can answer it.

      1. Find the entry points, by searching for the names and messages that the task mentions.
      2. Follow one real case from its entry to its effect, reading the code on the way.
      3. Find who else calls that code, what data it keeps, and which tests cover it.
      4. Read the project's written rules, and the nearest example of similar work.

      If you were given someone else's findings, look for what they miss or get wrong instead.

  - id: summarize
    title: Write the map
    prompt: |
      Deliverable: {deliverableName}

      Give the answer first. Then the files that matter, each with its role; how control and data
      flow through them; the rules that a change must keep; the example to copy; and the test
      commands. Cite `path:line`. End with what you inferred without reading, and what is still
      unknown.
