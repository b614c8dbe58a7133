# Write `@worktrain` and a question on an issue, and get an answer from the code as a comment.
#
# Copy this to ~/.workrail/triggers.yml and workflows/answer.yml to ~/.workrail/workflows/, and
# put GITHUB_TOKEN=... into ~/.workrail/.env.
triggers:
  - id: answer
    provider: github_issues_poll  # on pull requests: github_prs_poll
    workflowId: recipes.answer
    workspacePath: ~/src/shop
    goalTemplate: "Answer the mention on issue #{{$.number}}: {{$.title}}"
    branchStrategy: read-only
    concurrencyMode: parallel
    agentConfig:
      maxCostUsd: 2
    delivery:
      kind: comment
    source:
      repo: acme/shop
      token: $GITHUB_TOKEN
      events: [comment]
      mention: "@worktrain"  # the quotes are needed for an @
      pollIntervalSeconds: 20
