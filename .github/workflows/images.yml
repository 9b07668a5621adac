name: Images

on:
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read
  packages: write

concurrency: images

jobs:
  recipe:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        recipe: [cuda, java, jax, mpi, mujoco, python, pytorch, tensorflow]
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Name the image, in the lower case that registries want
        id: image
        env:
          RECIPE: ${{ matrix.recipe }}
        run: echo "uri=oras://ghcr.io/${GITHUB_REPOSITORY,,}/$RECIPE:latest" >>"$GITHUB_OUTPUT"
      - uses: ./.github/actions/build
        with:
          source: ${{ matrix.recipe }}
          uri: ${{ steps.image.outputs.uri }}

  builder:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Build and push the builder image
        env:
          TOKEN: ${{ github.token }}
        run: |
          image=ghcr.io/${GITHUB_REPOSITORY,,}/builder:latest
          docker build --file containers/builder/Dockerfile --tag "$image" .
          docker run --rm "$image" --version
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          docker push "$image"
