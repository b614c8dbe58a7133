id: wr.coding-task
name: Coding task
version: 1.0.0
description: >-
  Fix a bug or build a feature. Reproduces before it fixes, proves the change with the project's
  own tests, and ends with the wording of the commit and pull request. A small task takes three
  steps; a larger one adds a plan and a review of the diff.
examples:
  - Fix the crash when an order has no shipping address
  - Add a --json flag to the export command
  - Replace the hand-written retry loops with the shared client
metaGuidance:
  - Make the smallest change that does the whole job, in the style of the code around it. Mention other faults that you notice, and leave them alone.
  - Never weaken, skip or delete a test or check to get a pass. Change one only when the task changes the behaviour that it tests, and say so.
  - Report what you ran and what it printed. If you could not run something, say that, and do not guess at its result.
  - Keep scratch files outside the repository, and leave uncommitted work that was there before you as it is.
  - Your notes may be all that a later step remembers, so put paths, commands and decisions in them.

steps:
  - id: reproduce
    title: Understand the task and reproduce the problem
    prompt: |
      Change no product code in this step.

      1. Read the request, then the code that it concerns, that code's callers and its tests.
      2. Find how the project runs its tests, linter and type checker (contributor docs, CI
         configuration, package scripts). Run the nearest tests, to learn what fails already.
      3. Show that the work is needed:
         - A bug: write a test that fails because of it, or find one that does. Run it, and check
           that it fails for the reported reason. That test stays, to prove your fix. Where no
           test is practical, use a command.
         - A feature: write down what a user will be able to do, as cases that you can test.
         - A refactoring: find the tests that cover today's behaviour, or add them.
         - Only prose or configuration: find every place that has to change.

      Notes: the task in a sentence, what will count as done, the files involved, the check
      commands, and the failure as it was printed. Where the request can be read in two ways, say
      which you chose and why.

      Set `route` in the context:
      - `small`: you know the exact edit, it spans about three files at most, and it touches no
        stored data, concurrency or security. It changes a public interface only in the very way
        that the request spells out, such as a new default.
      - `full`: any other change.
      - `none`: nothing should change. It works already, or a real attempt did not reproduce the
        bug, or the task depends on a decision that only the requester can make.

  - id: plan
    title: Plan the change
    runCondition:
      not: {var: route, in: [small, none]}
    requireConfirmation: true
    prompt: |
      Decide how to do it before you edit.

      1. For a bug, follow the failure back to where the state first goes wrong. The fix belongs
         there. Search for the same mistake elsewhere.
      2. Look for code in the project or its dependencies that does part of the job already. Read
         the installed source of any API that you mean to rely on.
      3. List what must keep working: callers, stored data, formats, error behaviour.
      4. Choose the simplest approach that meets all of that.

      Notes: the approach, the best alternative and why you rejected it, and the edits in order, each with
      the test that will prove it. Fifteen lines is usually enough.

  - id: implement
    title: Make the change and prove it
    runCondition: {var: route, not_equals: none}
    prompt: |
      1. Make the change. Fix the cause: a caught exception or a special case that only hides the
         symptom is not a fix.
      2. Test the new behaviour, with the edge case most likely to break it. A test of new or fixed
         behaviour must fail without your change.
      3. Run the reproduction again, then the tests, linter and type checker for what you touched.
         Run the whole suite if it takes no more than a few minutes.
      4. Update the docs and comments that the change makes untrue.

      If two attempts at the same failure have not worked, stop editing and test the assumption
      that they share.

      Notes: what changed and why, and each command with its result. Separate the failures that were
      already there from any that you caused. If it turns out that nothing should change, undo your
      edits and set `route` to `none`.

  - id: review
    title: Review your own diff
    runCondition:
      not: {var: route, in: [small, none]}
    prompt: |
      Read `git diff` and every new file from top to bottom, as if a stranger had written them.

      - Go through the request again, sentence by sentence. Which line does each part?
      - Search for every use of whatever you renamed, removed or gave a new meaning.
      - Try the inputs that you did not write it for: empty, huge, malformed, hostile, repeated,
        simultaneous. What is left behind when a call in the middle fails?
      - Would the new tests notice if the code were wrong?
      - Remove debugging output, dead code and edits that the task does not need.

      Fix what you find, and run the checks again after your last edit.

      Notes: what you found and fixed, the final results, and any risk that remains.

  - id: handoff
    title: Describe the result
    prompt: |
      Run `git status --short`, and remove anything that you left there by accident. Then write
      notes for the person who asked, who has seen none of your work. Begin with the outcome.
    promptFragments:
      - id: changed
        when: {var: route, not_equals: none}
        text: |
          Read your diff once more, unless you just have. If you edit anything, run the checks
          again. End the notes with this block, filled in, as valid JSON:

          ```json
          {
            "commitType": "fix",
            "commitScope": "orders",
            "commitSubject": "accept an order with no shipping address",
            "prTitle": "Accept an order with no shipping address",
            "prBody": "What was wrong and why.\n\nWhat changes.\n\nHow it was tested.",
            "filesChanged": ["shop/orders.py", "tests/test_orders.py"],
            "followUpTickets": []
          }
          ```

          - `commitType` is one of feat, fix, perf, refactor, test, docs, build, ci and chore.
          - `commitSubject` is an imperative of at most 60 characters, without type or scope.
          - `prBody` is Markdown for a reviewer. Include your assumptions, and whatever is
            unfinished or untested.
          - `filesChanged` has exactly the paths that you added, changed or deleted, from the
            repository's root.
          - `followUpTickets` has one line for each fault that you noticed and left alone.
      - id: unchanged
        when: {var: route, equals: none}
        text: |
          Nothing should change, so undo any edits you made. Say why, what you tried and what you
          saw. If you need something from the requester, ask for exactly that.
      - id: unattended
        when: {var: is_autonomous, equals: true}
        text: >-
          Do not commit, push or open a pull request. The host delivers your changes. It compares
          `filesChanged` with the diff, and checks that a `fix` has a test that fails without it.
      - id: attended
        when: {var: is_autonomous, not_equals: true}
        text: Commit or push only if your user has asked you to.
    validationCriteria:
      - type: regex
        pattern: '```json\s*\{(?=[\s\S]*"commitType")(?=[\s\S]*"commitScope")(?=[\s\S]*"commitSubject")(?=[\s\S]*"prTitle")(?=[\s\S]*"prBody")(?=[\s\S]*"filesChanged")'
        condition: {var: route, not_equals: none}
        message: >-
          End the notes with a fenced json block that has commitType, commitScope, commitSubject,
          prTitle, prBody and filesChanged.
