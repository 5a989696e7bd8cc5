# The image for workers and for flow runs. From the repository's root:
#   docker build -f deployments/Dockerfile -t hightide .
FROM python:3.11-slim

RUN --mount=type=bind,target=/source,rw pip install --no-cache-dir -c /source/constraints.txt /source

RUN useradd --create-home --uid 1000 hightide
USER 1000
WORKDIR /home/hightide
ENV HIGHTIDE_CACHE=/home/hightide/cache DO_NOT_TRACK=1
# At Prefect's defaults, a window's run can start several seconds late.
ENV PREFECT_WORKER_QUERY_SECONDS=2 PREFECT_WORKER_PREFETCH_SECONDS=30

# Helm is fetched now, so that opening a window never waits on conda-forge.
RUN python -c "from hightide.local.programs import program; program('helm')"

# No ENTRYPOINT: Cloud Run and Kubernetes work pools give a command of their own.
CMD ["sh", "-c", "exec prefect worker start --pool \"${HIGHTIDE_WORK_POOL:?set it to the name of a process work pool}\" --install-policy never"]
