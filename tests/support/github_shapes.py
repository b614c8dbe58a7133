"""GitHub's JSON for the fake's state, with every field that its OpenAPI description requires."""

from workrail_actors.forges.api import iso

USER_LINKS = "avatar events followers following gists html organizations received_events repos \
starred subscriptions"
REPOSITORY_LINKS = "archive assignees blobs branches collaborators comments commits compare \
contents contributors deployments downloads events forks git git_commits git_refs git_tags hooks \
issue_comment issue_events issues keys labels languages merges milestones notifications pulls \
releases ssh stargazers statuses subscribers subscription svn tags teams trees"
REPOSITORY_COUNTS = "forks forks_count network_count open_issues open_issues_count size \
stargazers_count subscribers_count watchers watchers_count"
REPOSITORY_FLAGS = "archived disabled has_discussions has_downloads has_issues has_pages \
has_projects has_wiki private"
PULL_LINKS = "comments commits diff issue patch review_comment review_comments statuses"


def links(base, names):
    return {f"{name}_url": f"{base}/{name}" for name in names.split()}


def hrefs(base, names):
    return {"_links": {name: {"href": f"{base}/{name}"} for name in names.split()}}


class GitHubShapes:
    def node(self, id_, path):
        return {"id": id_, "node_id": f"node{id_}", "url": f"{self.api_url}/{path}"}

    def user_json(self, login):
        if login is None:
            return None
        return (
            self.node(self.user_id(login), "user")
            | links(self.url, USER_LINKS)
            | {"login": login, "gravatar_id": "", "site_admin": False}
            | {"type": "Bot" if login.endswith("[bot]") else "User"}
        )

    def repository_json(self, fork_of=None):
        """The repository's JSON, or that of the fork which the pull request `fork_of` is from."""
        name = f"{fork_of.author}/fork" if fork_of else self.name
        owner, short_name = name.split("/")
        return (
            self.node(self.repository_id + bool(fork_of), f"repos/{name}")
            | links(self.url, REPOSITORY_LINKS)
            | dict.fromkeys(REPOSITORY_COUNTS.split(), 0)
            | dict.fromkeys(REPOSITORY_FLAGS.split(), False)
            | dict.fromkeys(["description", "homepage", "language", "license", "mirror_url"])
            | dict.fromkeys(["created_at", "updated_at"], iso(0))
            | {
                "name": short_name,
                "full_name": name,
                "owner": self.user_json(owner),
                "fork": bool(fork_of),
                "html_url": f"{self.url}/{name}",
                "clone_url": self.clone_url,
                "default_branch": self.default_branch,
                "pushed_at": iso(fork_of.changed("pushed")[-1].at if fork_of else 0),
            }
        )

    def label_json(self, name):
        rest = {"name": name, "description": "", "color": "ededed", "default": False}
        return self.node(1, "label") | rest

    def html_url(self, item):
        return f"{self.url}/{self.name}/{'pull' if item.is_pull else 'issues'}/{item.number}"

    def _item_json(self, item, id_):
        return self.node(id_, f"repos/{self.name}/issues/{item.number}") | {
            "number": item.number,
            "title": item.title,
            "body": item.body,
            "html_url": self.html_url(item),
            "user": self.user_json(item.author),
            # As for a private member of the organisation: it says nothing about rights.
            "author_association": "CONTRIBUTOR",
            "labels": [self.label_json(name) for name in item.labels],
            "state": "open" if item.open else "closed",
            "locked": False,
            "comments": len(item.comments),
            "created_at": iso(item.created),
            "updated_at": iso(item.updated),
            **dict.fromkeys(["assignee", "milestone", "closed_at"]),
        }

    def issue_json(self, item):
        # In the list of issues, a pull request has a different id.
        json = self._item_json(item, item.id + 10**6 * item.is_pull)
        if item.is_pull:
            json["pull_request"] = links(self.url, "diff html patch") | {"url": json["url"]}
        return json | links(self.url, "comments events labels repository")

    def pull_json(self, item):
        def side(ref, sha, repository):
            owner = repository["owner"]
            label = f"{owner['login']}:{ref}"
            return {"label": label, "ref": ref, "sha": sha, "repo": repository, "user": owner}

        return (
            self._item_json(item, item.id)
            | links(self.url, PULL_LINKS)
            | hrefs(self.url, f"{PULL_LINKS} html self")
            | dict.fromkeys(
                ["auto_merge", "merge_commit_sha", "mergeable", "merged_at", "merged_by"]
            )
            | dict.fromkeys(["additions", "changed_files", "commits", "deletions"], 1)
            | {
                "draft": item.draft,
                "head": side(item.branch, item.head, self.repository_json(item.fork and item)),
                "base": side(item.base, "b" * 40, self.repository_json()),
                "requested_reviewers": [self.user_json(login) for login in item.reviewers],
                "review_comments": 0,
                "merged": False,
                "mergeable_state": "unknown",
                "maintainer_can_modify": False,
            }
        )

    def comment_json(self, item, comment):
        json = self.node(comment.id, f"repos/{self.name}/comments/{comment.id}") | {
            "body": comment.body,
            "user": self.user_json(comment.author),
            "author_association": "CONTRIBUTOR",
            "html_url": f"{self.html_url(item)}#{comment.stream}-{comment.id}",
        }
        times = {"created_at": iso(comment.created), "updated_at": iso(comment.updated)}
        on_pull = links(self.url, "pull_request") | hrefs(self.url, "self html pull_request")
        if comment.stream == "conversation":
            json |= times | links(self.url, "issue")
        elif comment.stream == "inline":
            json |= times | on_pull | {"path": "README.md", "line": 1, "diff_hunk": "@@ -1 +1 @@"}
            json |= dict.fromkeys(["commit_id", "original_commit_id"], item.head)
            json["pull_request_review_id"] = None
        else:
            json |= on_pull | {"commit_id": item.head, "state": "COMMENTED"}
            if comment.extra.get("state") != "PENDING":
                json["submitted_at"] = iso(comment.created)
        return json | comment.extra

    def event_json(self, change):
        actor = self.user_json(change.actor)
        details = {
            "renamed": {"rename": {"from": "", "to": change.name}},
            "review_requested": {
                "review_requester": actor,
                "requested_reviewer": self.user_json(change.name),
            },
        }
        return (
            self.node(change.id, "event")
            | {"event": change.kind, "actor": actor, "created_at": iso(change.at)}
            | dict.fromkeys(["commit_id", "commit_url", "performed_via_github_app"])
            | details.get(change.kind, {"label": {"name": change.name, "color": "ededed"}})
        )
