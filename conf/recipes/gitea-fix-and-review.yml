# On Gitea or Forgejo: an issue labelled `worktrain` becomes a pull request, and every pull request
# that a writer opens gets a review.
#
# Copy this to ~/.workrail/triggers.yml, and put GITEA_TOKEN=... into ~/.workrail/.env.
triggers:
  - id: fix
    provider: gitea_issues_poll
    workflowId: wr.coding-task
    workspacePath: ~/src/shop  # a clone; your own files are never touched
    setup: npm ci  # has network, and runs before the agent
    checks: npm test  # must pass, or no pull request is opened
    autoOpenPR: true
    # To start at once, and not at the next poll, add a webhook for /webhook/fix and its secret:
    # hmacSecret: $WEBHOOK_SECRET
    source:
      baseUrl: https://git.example.com  # the site's root
      repo: acme/shop
      token: $GITEA_TOKEN
      events: [issues.labeled]
      labelFilter: [worktrain]  # whoever adds it needs write permission

  - id: review
    provider: gitea_prs_poll
    workflowId: wr.mr-review
    workspacePath: ~/src/shop
    delivery:
      kind: review
    source:
      baseUrl: https://git.example.com
      repo: acme/shop
      token: $GITEA_TOKEN
      events: [pull_request.opened, pull_request.updated, comment]
