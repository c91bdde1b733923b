# Builds all that is released, for a tag such as v1.2.3, and leaves a draft for a maintainer to publish.
name: release
on:
  push:
    tags: ["v[0-9]*"]
permissions: {}
jobs:
  release:
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
        with: {fetch-depth: 0, persist-credentials: false}
      - uses: actions/setup-go@v5
        with: {go-version-file: go.mod}
      - uses: mamba-org/setup-micromamba@v2
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3
      - name: Lint
        run: make lint
      - name: Build the packages, the plugin and the charts
        run: make release REPOSITORY="ghcr.io/${GITHUB_REPOSITORY,,}" RELEASE_URL="$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/$GITHUB_REF_NAME"
      - name: Build and push the image
        run: |
          image="ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}"
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker buildx build --file deploy/image/Dockerfile --platform linux/amd64,linux/arm64 \
            --build-arg VERSION="$GITHUB_REF_NAME" --tag "$image" --metadata-file "$RUNNER_TEMP/image.json" --push .
          echo "$image@$(jq -r '."containerimage.digest"' "$RUNNER_TEMP/image.json")" >dist/image.txt
          (cd dist && sha256sum image.txt >>SHA256SUMS)
      - name: Draft the release
        run: |
          cd dist
          mapfile -t files < <(awk '{ print $2 }' SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --notes-file ../CHANGELOG.md "${files[@]}" SHA256SUMS
