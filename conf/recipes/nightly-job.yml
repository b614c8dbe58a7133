# Each weekday night, make one small improvement and open a pull request for it. If nothing
# changes, none is opened. Nights missed while the daemon was down give one run when it starts.
#
# Copy this to ~/.workrail/triggers.yml, and put GITHUB_TOKEN=... into ~/.workrail/.env.
triggers:
  - id: nightly
    provider: schedule
    workflowId: wr.coding-task
    workspacePath: ~/src/shop  # its `origin` says where the pull request goes
    goal: Find the most important untested behaviour changed in the last week, and test it.
    setup: npm ci
    checks: npm test
    autoCommit: true
    autoOpenPR: true
    agentConfig:
      maxCostUsd: 5
    delivery:
      token: $GITHUB_TOKEN
    source:
      cron: "30 2 * * 1-5"  # minute, hour, day, month, weekday
      timezone: Europe/Berlin
