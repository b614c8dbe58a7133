# The logic is in scripts/release.py, and the set-up that it needs in docs/releasing.md.
name: Release

on:
  workflow_run:
    workflows: [CI]
    types: [completed]
    branches: [main]

permissions: {}

# One release at a time. A group holds one waiting run, which a skipped run must not displace.
concurrency:
  group: release-${{ github.event.workflow_run.event }}-${{ github.event.workflow_run.conclusion }}

jobs:
  prepare:
    # `branches` also lets through a pull request from a fork's own main.
    if: github.event.workflow_run.conclusion == 'success' && github.event.workflow_run.event == 'push'
    runs-on: ubuntu-latest
    timeout-minutes: 20
    outputs:
      tags: ${{ steps.prepare.outputs.tags }}
    steps:
      - id: app
        uses: actions/create-github-app-token@v3
        with:
          app-id: ${{ secrets.GH_APP_ID }}
          private-key: ${{ secrets.GH_APP_PRIVATE_KEY }}
          permission-contents: write
          permission-pull-requests: write
      - uses: actions/checkout@v7
        with:
          ref: refs/heads/main
          fetch-depth: 0
          token: ${{ steps.app.outputs.token }}
          persist-credentials: true
      - uses: actions/setup-python@v7
        with:
          python-version: "3.13"
      - id: prepare
        run: scripts/release prepare "$TESTED"
        env:
          TESTED: ${{ github.event.workflow_run.head_sha }}
          GH_TOKEN: ${{ steps.app.outputs.token }}
          WORKRAIL_ALLOW_MAJOR_RELEASE: ${{ vars.WORKRAIL_ALLOW_MAJOR_RELEASE }}
      - if: steps.prepare.outputs.tags != ''
        uses: actions/upload-artifact@v7
        with:
          name: dist
          path: dist/
          if-no-files-found: error
          overwrite: true

  # From each sdist, so that the image holds what PyPI gets. If it fails, nothing is published.
  image:
    needs: prepare
    if: needs.prepare.outputs.tags != ''
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/download-artifact@v8
        with:
          name: dist
          path: dist/
      - name: Build each image, and run the demo in it
        run: |
          mkdir images
          for tag in $TAGS; do
            version=${tag#v}
            tar --extract --file "dist/workrail_actors-$version.tar.gz"
            podman build --format docker --tag "worktrain:$version" \
              --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
              --label "org.opencontainers.image.version=$version" "workrail_actors-$version"
            podman run --rm --network none "worktrain:$version" demo
            podman save --output "images/$version.tar" "worktrain:$version"
          done
        env:
          TAGS: ${{ needs.prepare.outputs.tags }}
      - uses: actions/upload-artifact@v7
        with:
          name: images
          path: images/
          if-no-files-found: error
          overwrite: true
          retention-days: 7

  # Only the next two jobs may publish, so they run none of the project's code or dependencies.
  publish:
    needs: image
    runs-on: ubuntu-latest
    timeout-minutes: 10
    environment: release
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          name: dist
          path: dist/
      - uses: pypa/gh-action-pypi-publish@release/v1
        with:
          skip-existing: true

  publish-image:
    needs: image
    runs-on: ubuntu-latest
    timeout-minutes: 20
    environment: release
    permissions:
      packages: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          name: images
          path: images/
      - name: Push each image under its version
        run: |
          skopeo login --username "$GITHUB_ACTOR" --password-stdin ghcr.io <<<"$GH_TOKEN"
          for file in images/*.tar; do
            version=$(basename "$file" .tar)
            skopeo copy "docker-archive:$file" "docker://ghcr.io/${GITHUB_REPOSITORY,,}:$version"
          done
        env:
          GH_TOKEN: ${{ github.token }}

  announce:
    needs: [prepare, publish, publish-image]
    runs-on: ubuntu-latest
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v7
        with:
          ref: refs/heads/main
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.13"
      - run: scripts/release announce "$TAGS"
        env:
          TAGS: ${{ needs.prepare.outputs.tags }}
          GH_TOKEN: ${{ github.token }}
