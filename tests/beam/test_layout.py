"""The graph, as a runner's console shows it."""

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from support import NUMBERED

from recordkit._dataset.commit import Transaction
from recordkit._job.job import Job
from recordkit._job.options import read_options
from recordkit._schema.model import read_schema
from recordkit.beam._stages import add_conversion


def test_the_stages_are_the_graphs_labels():
    schema = read_schema(NUMBERED)
    pipeline = beam.Pipeline("FnApiRunner", PipelineOptions([]))
    add_conversion(
        pipeline, Job(Transaction("out"), schema, read_options(schema, shuffle=True))
    )
    graph = pipeline.to_runner_api()
    transforms = graph.components.transforms
    (root,) = graph.root_transform_ids
    labels = [transforms[name].unique_name for name in transforms[root].subtransforms]
    assert " ".join(labels) == "Start ReadRows Check Split Shuffle WriteShards Commit"
