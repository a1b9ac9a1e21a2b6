# docs/guides/installation.md says how to run this. The names are short, so your engine picks the registry.
ARG BUILDER=rust:1.100-bookworm
ARG BASE=debian:bookworm-slim

FROM $BUILDER AS build
WORKDIR /source
COPY . .
RUN scripts/build-deb

FROM $BASE
COPY --from=build /source/target/sprat_*.deb /tmp/
RUN dpkg --install /tmp/sprat_*.deb && rm /tmp/sprat_*.deb
VOLUME /var/lib/sprat
EXPOSE 500/udp 4500/udp
ENTRYPOINT ["sprat"]
CMD ["run", "--config", "/etc/sprat/sprat.toml"]
