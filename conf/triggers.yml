# What starts a run, and what becomes of its work. `worktrain init` writes one for your repository.
# To start from this one, copy it to ~/.workrail/triggers.yml, and put WEBHOOK_SECRET=... and
# GITHUB_TOKEN=... into ~/.workrail/.env. After a change: worktrain doctor, then
# worktrain daemon reload. docs/triggers.md has every key, and recipes/ has more examples.

# A root key that starts with x- is ignored, so it can hold settings that triggers share.
x-shop: &shop
  workspacePath: ~/src/shop
  # Each run has a clone of its own, so your checkout is never touched.
  branchStrategy: worktree
  # Runs before the agent, with network access. Later commands have none.
  setup:
    - npm ci
  # The daemon runs these, not the agent. A run succeeds only if they pass.
  checks:
    - npm test

triggers:
  # An alert, sent as POST /webhook/fix-alert, becomes a commit on a new local branch.
  - id: fix-alert
    <<: *shop
    provider: generic
    workflowId: wr.coding-task # `workrail list` shows the others
    # Without a secret, only programs on this machine can send the webhook.
    hmacSecret: $WEBHOOK_SECRET
    # Any other payload starts nothing.
    dispatchCondition:
      payloadPath: $.status
      equals: firing
    goalTemplate: "Fix the cause of this alert: {{$.alert.title}}"
    # For a payload that has no title.
    goal: Fix the cause of the alert.
    # What the agent is shown of the payload. By default, all of it.
    contextMapping:
      stackTrace: $.alert.trace
    concurrencyMode: serial # one run at a time, in order. Or parallel
    maxQueueDepth: 10 # with this many unfinished runs, a webhook gets 429
    confirmations: pass # with ask, a step with requireConfirmation waits for your approval
    autoCommit: true
    agentConfig:
      maxCostUsd: 10 # at this cap the run parks until you resume it
      maxSessionMinutes: 60 # working time; waiting is not counted
      maxTurns: 200

  # An issue that a maintainer labels `worktrain` becomes a pull request.
  - id: fix-issue
    <<: *shop
    provider: github_issues_poll
    workflowId: wr.coding-task
    autoOpenPR: true
    source:
      repo: acme/shop
      token: $GITHUB_TOKEN # set it in .env, not here
      events: [issues.labeled]
      labelFilter: [worktrain]
