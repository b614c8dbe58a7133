id: wr.routine-design-review
name: Review a design
version: 1.0.0
description: >-
  Test a proposed design against its requirements, its failure cases and a simpler alternative.
metaGuidance:
  - Leave the project's code as it is.
  - Whoever asked sees only the last step's notes, so make those complete in themselves.
  - If a deliverable is named as a file and you may write files, save it there as well as in your notes.

steps:
  - id: probe
    title: Probe the design
    prompt: |
      1. Match each requirement to the part of the design that meets it. Note any requirement or
         part that has no match.
      2. Check what the design assumes about existing code by reading that code.
      3. Take it through a failure halfway, a repeated request, two at once, a hundred times the
         load, and the upgrade from today's data.
      4. For each trade-off that it accepts, find the condition under which that stops being
         acceptable.
      5. Try removing each part, and borrowing from a rejected alternative. Is the result any worse?

  - id: findings
    title: Report the findings
    prompt: |
      Deliverable: {deliverableName}

      Say whether the design should go ahead, go ahead with changes, or be rethought. List the
      findings, worst first, each with the case that exposes it and the smallest revision that
      answers it. End with the risks that remain even then.
