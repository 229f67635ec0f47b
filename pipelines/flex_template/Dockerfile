# One image for the template's launcher and for its workers. Build it from the repository's root:
#   docker build -f pipelines/flex_template/Dockerfile -t IMAGE .
FROM apache/beam_python3.11_sdk:2.78.0

COPY --from=gcr.io/dataflow-templates-base/python311-template-launcher-base:latest \
    /opt/google/dataflow/python_template_launcher /opt/google/dataflow/python_template_launcher

WORKDIR /template
COPY pyproject.toml README.md constraints.txt requirements/without-tensorflow.txt ./source/
COPY recordkit ./source/recordkit
COPY pipelines/flex_template/main.py ./

# Converting needs no TensorFlow.
RUN pip install --no-cache-dir -c source/constraints.txt -r source/without-tensorflow.txt "apache-beam[gcp]" \
    && pip install --no-cache-dir --no-deps ./source \
    && rm -r source

ENV FLEX_TEMPLATE_PYTHON_PY_FILE=/template/main.py
