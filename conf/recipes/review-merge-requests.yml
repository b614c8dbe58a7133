# Review every merge request on GitLab, and again after each push or `@worktrain`.
#
# Copy this to ~/.workrail/triggers.yml, and put GITLAB_TOKEN=... into ~/.workrail/.env.
triggers:
  - id: review
    provider: gitlab_poll
    workflowId: wr.mr-review
    workspacePath: ~/src/shop  # optional; each run gets a clone of its own
    goalTemplate: "Review merge request !{{$.iid}}: {{$.title}}"
    concurrencyMode: parallel  # one merge request still has one run at a time
    delivery:
      kind: review
    # To start at once, and not at the next poll, add a webhook for /webhook/review and its token:
    # hmacSecret: $WEBHOOK_SECRET
    source:
      baseUrl: https://gitlab.com
      projectId: acme/shop
      token: $GITLAB_TOKEN
      events: [merge_request.opened, merge_request.updated, comment]
      # Strangers get five runs a day each. Without this line, their merge requests wait for a
      # developer's mention.
      allowAuthors: "*"
