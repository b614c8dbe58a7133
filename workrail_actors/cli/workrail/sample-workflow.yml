# A workflow to copy from. The agent is shown one step at a time, and cannot skip one.
# `workrail preview my.fix-flaky-test --set reproduced=true` shows what the agent will see.
# The id names it; the file's name does not matter.
id: my.fix-flaky-test
name: Fix a flaky test
version: 1.0.0
description: Make a flaky test fail on demand, then fix the cause.
metaGuidance:
  - A retry or a longer sleep is not a fix.

steps:
  - id: provoke
    title: Make it fail
    prompt: |
      Run the test many times: alone, in random order and under load. Note how often it fails.
      In the context, set `testCommand` to the command that you used, and `reproduced` to true
      or false.

  - id: fix
    title: Fix the cause
    runCondition: {var: reproduced, equals: true}
    prompt: |
      Find the shared state, race or clock behind the failure, and remove it. Then run
      `{{testCommand}}` often enough that the old failure would have shown ten times.
    # In an unattended run, the host would run this, and refuse the step until it passed:
    # verification:
    #   command: make test

  - id: report
    title: Report
    prompt: Give the cause, the change, and the rate of failure before and after.
