# This file has not been tested. Build it from the project's top: docker build -f deploy/Dockerfile -t tandem .
FROM rust:1-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path . --root /built

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists/* \
    && useradd --system tandem && install -d -o tandem -m 700 /state
COPY --from=build /built/bin/tandem /usr/local/bin/
USER tandem
ENV TANDEM_PROFILES=/profiles TANDEM_STATE=/state
VOLUME /state
EXPOSE 8080
ENTRYPOINT ["tandem"]
CMD ["run", "--listen", "0.0.0.0:8080"]
