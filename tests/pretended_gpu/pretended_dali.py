"""DALI on a pretended GPU. DALI itself checks the graph as it is written, which then runs with the CPU's operators."""

import functools

import pretended_cuda
import pretended_streams
from nvidia import dali
from nvidia.dali.data_node import DataNode

REGION_DECODERS = ("image_random_crop", "image_crop", "image_slice")  # reported to crash an H100


class Defining:
    for_the_cpu = False


def install():
    from nvidia.dali.plugin.pytorch import DALIGenericIterator

    for name in ("image", "video", *REGION_DECODERS):
        setattr(dali.fn.decoders, name, _decoder(name, getattr(dali.fn.decoders, name)))
    to_gpu = DataNode.gpu
    DataNode.gpu = lambda node: node if Defining.for_the_cpu else to_gpu(node)
    dali.pipeline_def = functools.partial(_pipeline_def, dali.pipeline_def)
    DALIGenericIterator.__next__ = _with_outputs_on_gpu(DALIGenericIterator.__next__)


def _decoder(name, decode):
    def decode_anywhere(*inputs, device="cpu", **options):
        if device == "mixed" and name in REGION_DECODERS:
            raise RuntimeError(f"decoders.{name} would crash on an H100")
        return decode(*inputs, device="cpu" if Defining.for_the_cpu else device, **options)

    return decode_anywhere


def _pipeline_def(real_pipeline_def, **settings):
    def make(graph, *arguments, device_id=None, **options):
        define = functools.partial(real_pipeline_def(**settings)(graph), *arguments, **options)
        if device_id is None:
            return define(device_id=None)
        as_written = define(device_id=device_id)
        as_written._build_graph()
        Defining.for_the_cpu = True
        try:
            pipeline = define(device_id=None)
        finally:
            Defining.for_the_cpu = False
        pipeline.gpu_outputs = [place for place, node in enumerate(as_written._graph_out) if node.device != "cpu"]
        pipeline.gpu = device_id
        return pipeline

    return lambda graph: functools.partial(make, graph)


def _with_outputs_on_gpu(take):
    def take_from_gpu(iterator):
        [outputs] = take(iterator)
        [pipeline] = iterator._pipes
        for place in getattr(pipeline, "gpu_outputs", ()):
            name = iterator.output_map[place]
            stream = pretended_streams.current_stream(pipeline.gpu)
            outputs[name] = pretended_cuda.put_on_gpu(outputs[name].clone(), stream)
        return [outputs]

    return take_from_gpu
