"""The floor: a gRPC stream of raw pixels with no TLS, protobuf, checks or deadlines. Arguments are peers' ports."""

import asyncio
import sys

import grpc
import numpy as np
import uvloop
from classifier import PORT, Classifier


async def main():
    classifier, peers = Classifier(), []
    for port in sys.argv[1:]:
        channel = grpc.aio.insecure_channel(f"127.0.0.1:{port}", [("grpc.max_reconnect_backoff_ms", 100)])
        await channel.channel_ready()
        peers.append(channel.stream_stream("/bare/run")())

    async def run(_, context):
        while (content := await context.read()) is not grpc.aio.EOF:
            for peer in peers:
                await peer.write(content)
            total = classifier.run(classifier.pixels(content)).ravel()
            for peer in peers:
                total = total + np.frombuffer(await peer.read(), np.float32)
            await context.write((total / (1 + len(peers))).tobytes())

    server = grpc.aio.server()
    server.add_generic_rpc_handlers(
        [grpc.method_handlers_generic_handler("bare", {"run": grpc.stream_stream_rpc_method_handler(run)})]
    )
    server.add_insecure_port(f"127.0.0.1:{PORT}")
    await server.start()
    await asyncio.Future()


uvloop.run(main())
