# One machine, on its CPU: docker compose -f k8s/compose.yaml up --build. See docs/deployment.md.
name: omni-ray
services:
  omni-ray:
    image: omni-ray:cpu
    build:
      context: ..
      dockerfile: k8s/images/cpu.Dockerfile
      args: [TORCH_INDEX, MODELS]
    command: [omni-ray, serve, "${OMNI_RAY_CONFIG:-omni}", --host, 0.0.0.0, --port, "8000"]
    # Only this machine can connect. Set keys before you publish it on another address.
    ports: ["${OMNI_RAY_PUBLISH:-127.0.0.1:8000}:8000"]
    environment:  # one without a value comes from your shell
      OMNI_RAY_VOICE_STORE: /data/voices
      OMNI_RAY_API_KEYS:
      OMNI_RAY_SECRET:
      HF_TOKEN:
    volumes:
      - models:/data/models
      - voices:/data/voices
    healthcheck:
      test: [CMD, wget, --quiet, --tries=1, --output-document=/dev/null, "http://127.0.0.1:8000/health"]
      interval: 10s
      timeout: 8s
      start_period: 15m  # the first start downloads the models
    stop_grace_period: 40s  # keep it above the config's `limits.drain_seconds`
    restart: unless-stopped
    init: true  # reaps the processes that a killed replica leaves
    shm_size: 2gb  # Ray's object store
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
volumes:
  models:
  voices:
