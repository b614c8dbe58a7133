id: wr.routine-execution-simulation
name: Trace an execution
version: 1.0.0
description: >-
  Follow code or a plan through concrete inputs, to find where it departs from what is expected.
metaGuidance:
  - Leave the project's code as it is.
  - Whoever asked sees only the last step's notes, so make those complete in themselves.

steps:
  - id: trace
    title: Trace concrete cases
    prompt: |
      Choose the case that you were asked about, one at a boundary, and one in which a call fails.
      Give each real input values, a starting state and an expected result.

      Follow each through the code as it is written, opening every function that it calls. At each
      branch and each change of state, record `path:line` and the values. Mark whatever you had to
      assume. If the code can be run, run it: an observation is better evidence than a trace.

  - id: outcome
    title: Report what happens
    prompt: |
      For each case, give the input, the expected result and the traced one. Where they differ, show
      the first line at which the state is wrong and how that reaches the result. Say which cases
      you ran, and which assumptions the others rest on.
