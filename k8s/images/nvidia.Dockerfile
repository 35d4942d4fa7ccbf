# docker build -f k8s/images/nvidia.Dockerfile -t omni-ray:nvidia .
FROM vllm/vllm-openai:v0.32.0
COPY . /src
# Naming vllm keeps its own requirements met.
RUN cd /src && FOR_GPU=1 sh k8s/images/install.sh '.[s3,vllm,watermark]'
ENV HOME=/home/omni HF_HOME=/data/models RAY_USAGE_STATS_ENABLED=0 VLLM_NO_USAGE_STATS=1
ENV OMNI_RAY_CACHE=/data/models/omni-ray
# So that nodes from different images can join one cluster.
ENV RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL=minor
USER 1000
WORKDIR /home/omni
# A config's name puts its models in the image. Gated ones need `--secret id=hf_token,env=HF_TOKEN`.
ARG MODELS
RUN --mount=type=secret,id=hf_token,uid=1000 if [ -n "${MODELS:-}" ]; then \
        HF_TOKEN_PATH=/run/secrets/hf_token omni-ray download "$MODELS"; \
    fi
ENTRYPOINT []
CMD ["omni-ray", "serve", "qwen3-omni", "--host", "0.0.0.0"]
