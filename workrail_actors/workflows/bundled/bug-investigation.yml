id: wr.bug-investigation
name: Bug investigation
version: 1.0.0
description: >-
  Find the cause of a bug, prove it by experiment, and report it with a proposed fix, leaving the
  code as it was. A plain cause takes three steps; a hidden one gets up to four rounds of
  hypothesis and experiment.
examples:
  - Find out why the nightly export sometimes writes an empty file
  - Explain the 500 from /checkout since the last release
metaGuidance:
  - The result is a diagnosis, not a patch. Experiment on a copy in a temporary folder where you can, and undo every edit that you make in the repository.
  - Separate what you saw from what you infer. The reporter's explanation is one hypothesis among others.
  - Your notes may be all that a later step remembers, so put commands, output and what you ruled out in them.

steps:
  - id: reproduce
    title: Reproduce the bug
    prompt: |
      1. From the report, take what was expected, what happened instead, on which version and
         input, and since when.
      2. Find the code that produces the symptom: search for the message, or follow the stack
         trace. Read that code's recent history.
      3. Make it happen, with the smallest command or test that you can. Check that it is the
         reported failure and no other. If it is intermittent, repeat it and count the failures.

      If you cannot reproduce it, list how this environment differs from the reporter's, and continue
      from the evidence that you have.

      Notes: expected and actual behaviour, the reproduction and its output, and the code involved.

      Set `cause` in the context: `plain` if you have reproduced the bug and can point to the
      faulty line, otherwise `hidden`.

  - id: search
    type: loop
    title: Narrow down the cause
    runCondition: {var: cause, not_equals: plain}
    loop:
      type: while
      maxIterations: 4
      conditionSource: {kind: artifact_contract, contractRef: wr.contracts.loop_control}
    body:
      - id: experiment
        title: Test the hypotheses, round {{currentIteration}} of at most 4
        prompt: |
          1. List the causes that fit everything seen so far; two or three is usual. Consider data,
             configuration, dependencies and timing as well as the code.
          2. Choose the cheapest experiment whose result tells them apart, and say what each one
             predicts before you run it. Good ones halve the search: print the state midway, cut
             the input down, or try an older commit (`git archive` it into a temporary folder).
          3. Run it, changing one thing at a time. Drop the causes that it rules out.

          Decide `stop` when one cause explains every symptom, or when nothing that you can run here
          would tell you more. Decide `continue` only if you can name the next experiment.
        outputContract:
          contractRef: wr.contracts.loop_control
        validationCriteria:
          - type: length
            min: 1
            message: Give notes with each experiment, its result, and the hypotheses that are left.

  - id: prove
    title: Prove the cause
    prompt: |
      1. Trace the chain from the trigger to the symptom, with a `path:line` for each link. Begin
         where the state first goes wrong, which is seldom where the error is raised.
      2. Switch the bug off and on: with the smallest trial fix the reproduction must pass, and
         without it fail again. Run the nearby tests with the trial fix in place.
      3. Look for a fact in the report that your cause does not explain. If there is one, follow it.
      4. Search for the same mistake elsewhere.
      5. Undo your edits, and confirm that with `git status --short`.

      Notes: the chain, the trial fix as a diff, and both results. If you have no cause, or could
      not do step 2, say so and give the strongest evidence that you have.

  - id: report
    title: Report the diagnosis
    prompt: |
      Write the notes as a report for the person who asked, who has seen none of your work. Keep it
      to a page, under these headings:

      - **Cause**: a sentence or two with `path:line`, marked *proved* (you switched the bug off
        and on), *likely* (the evidence fits, untested) or *not found*.
      - **Evidence**: the reproduction, ready to paste, and what it prints; what you ruled out.
      - **Impact**: who is affected, since which commit if you know, and any way around it.
      - **Fix**: the change that you propose, its risk, and the test that should come with it.
      - **Open questions**, if any: the log, input or experiment that would settle each.
