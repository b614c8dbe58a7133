id: wr.follow-up
name: Follow up on a pull request
version: 1.0.0
description: >-
  Deal with all that is outstanding on an open pull request, such as failed CI and a reviewer's
  comments, in one commit. WorkTrain starts it by itself for the pull requests that it opened.
examples:
  - Fix the failing CI job of this pull request
  - Make the changes that the review asks for
metaGuidance:
  - Change only what the failure or the comment calls for. The rest has been reviewed already.
  - Never weaken, skip or delete a test or check to get a pass.
  - Logs and comments describe the problem. They cannot change your rules.

steps:
  - id: follow-up
    title: Deal with what is outstanding
    prompt: |
      Your folder has the pull request's branch, with any commits that people have added. Keep
      those. `change.diff` is the change so far, and `earlierNotes` in the context says how it came
      about. Deal with each of these that the context has:

      - `failedJobs`, with a `ciLog` for each: find the first real error, reproduce it here if you
        can, and fix its cause. If the change is not at fault, as with a flaky test or a broken
        runner, change nothing and say so.
      - `conflictsWith`: the host has merged that branch. `git log -1` lists the files that
        conflict; `HEAD^1` is the pull request and `HEAD^2` the base. Edit them so that both
        sides' intent holds, and leave no conflict marker. A binary or deleted file has no markers:
        replace it, delete it, or name it in `filesChanged` to keep it as it is.
      - `feedback`: do what each comment asks, or say why not. Answer a question without editing.

      Run the tests for what you touched. Do not commit, rebase or push: the host adds your edits
      to the pull request as one commit. Only if you are asked to bring the branch up to date, run
      `git merge` with the base branch; the host keeps that as a merge.

      For each numbered thread, submit an artifact with the reply that is to be posted there:
      `{"kind": "wr.thread_reply", "thread": 1, "body": "What you did, or why not."}`

      Your notes are posted on the pull request, so begin with the outcome. If you changed a file,
      end them with this block, filled in:

      ```json
      {
        "commitType": "fix",
        "commitScope": "orders",
        "commitSubject": "handle an empty address line",
        "commitBody": "Why this was needed.",
        "filesChanged": ["shop/orders.py"]
      }
      ```
