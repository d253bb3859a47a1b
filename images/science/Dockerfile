# Scientific Python, on top of images/base. Build it as `sandbox-science`.
ARG BASE=sandbox-base
FROM ${BASE}
RUN apt-get update \
 && apt-get install --yes --no-install-recommends python3-venv \
 && rm -rf /var/lib/apt/lists/* \
 && python3 -m venv /opt/science \
 && /opt/science/bin/pip install --no-cache-dir matplotlib numpy openpyxl pandas pyarrow pyproj scikit-learn scipy
ENV PATH=/opt/science/bin:$PATH
