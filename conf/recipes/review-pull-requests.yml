# Review every pull request on GitHub, and again after each push or `@worktrain`.
#
# Copy this to ~/.workrail/triggers.yml, and put GITHUB_TOKEN=... into ~/.workrail/.env.
triggers:
  - id: review
    provider: github_prs_poll
    workflowId: wr.mr-review
    workspacePath: ~/src/shop  # optional; each run gets a clone of its own
    goalTemplate: "Review pull request #{{$.number}}: {{$.title}}"
    concurrencyMode: parallel  # one pull request still has one run at a time
    delivery:
      kind: review
    source:
      repo: acme/shop
      token: $GITHUB_TOKEN
      events: [pull_request.opened, pull_request.updated, comment]
      notLabels: [no-review]
      excludeAuthors: ["dependabot[bot]", "renovate*"]
      # Strangers get five runs a day each. Without this line, their pull requests wait for a
      # maintainer's mention.
      allowAuthors: "*"
