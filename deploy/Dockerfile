# From the top of the checkout: docker build --file deploy/Dockerfile --tag paceline .
FROM rust:1.95-bookworm AS build
COPY . /src
RUN cargo install --locked --path /src/crates/paceline-cli --root /out

# The C library and the system's certificates, with no shell.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /out/bin/paceline /paceline
# A container's loopback cannot be published. The admin listener stays on it until it is given a token.
ENV PACELINE_LISTEN=0.0.0.0:4290
EXPOSE 4290
ENTRYPOINT ["/paceline"]
CMD ["serve"]
