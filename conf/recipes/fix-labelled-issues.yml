# Label an issue `worktrain`, and get a pull request that fixes it. To try again, take the label
# off and put it back. Write `@worktrain ...` on that pull request to have it changed.
#
# Copy this to ~/.workrail/triggers.yml, and put GITHUB_TOKEN=... into ~/.workrail/.env.
triggers:
  - id: fix
    provider: github_issues_poll  # GitLab: gitlab_issues_poll
    workflowId: wr.coding-task
    workspacePath: ~/src/shop  # optional; each run gets a clone of its own
    goalTemplate: "Resolve issue #{{$.number}}: {{$.title}}"  # GitLab: $.iid
    setup: npm ci  # has network, and runs before the agent
    checks: npm test  # must pass, or no pull request is opened
    autoCommit: true
    autoOpenPR: true
    source:
      repo: acme/shop  # GitLab: projectId, and baseUrl unless it is gitlab.com
      token: $GITHUB_TOKEN
      events: [issues.labeled]
      labelFilter: [worktrain]  # whoever adds it needs write permission
