# docker build -f k8s/images/nvidia.Dockerfile -t omni-ray:nvidia .
FROM vllm/vllm-openai:v0.32.0
COPY . /src
# Naming vllm keeps its own requirements met.
RUN cd /src && FOR_GPU=1 sh k8s/images/install.sh '.[vllm,watermark]'
ENV HOME=/home/omni HF_HOME=/data/models RAY_USAGE_STATS_ENABLED=0 VLLM_NO_USAGE_STATS=1
ENV OMNI_RAY_CACHE=/data/models/omni-ray
# So that nodes from different images can join one cluster.
ENV RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL=minor
USER 1000
WORKDIR /home/omni
ENTRYPOINT []
CMD ["omni-ray", "serve", "qwen3-omni", "--host", "0.0.0.0"]
