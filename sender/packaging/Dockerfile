# The sender. From the root of the checkout: docker build --file sender/packaging/Dockerfile --tag bellpush .

FROM rust:1-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --locked --release --package bellpush

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates libssl3 \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /source/target/release/bellpush /usr/bin/bellpush
USER 65534:65534
ENV BELLPUSH_CONFIG=/etc/bellpush/bellpush.toml
ENTRYPOINT ["bellpush"]
CMD ["run"]
