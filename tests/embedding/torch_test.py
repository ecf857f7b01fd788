"""examples/weft_torch.py against PyTorch's own operators. scripts/test-torch.sh runs it."""

import gc
import json
import os
import tempfile
import unittest
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import torch.nn.functional as F
from torch.testing import assert_close
from weft_torch import Context, Graph, WeftError

LIBRARY = os.environ["WEFT_TEST_LIBRARY"]
DEVICE = os.environ["WEFT_TEST_DEVICE"].encode()
LOSS = Path(__file__).parents[2] / "examples/attention-loss.json"

Tensors = dict[str, torch.Tensor]


def batch(rows: int, length: int) -> Tensors:
    return {
        "ids": torch.randint(50, (rows, length)),
        "targets": torch.randint(50, (rows, length), dtype=torch.int32),
        "scored": torch.arange(rows * length).reshape(rows, length) % 3 != 1,
    }


def in_pytorch(**t: torch.Tensor) -> Tensors:
    """attention-loss.json, computed in float64."""
    heads = t["table"].double()[t["ids"]].unflatten(-1, (2, 16)).transpose(1, 2)
    future = torch.ones(heads.shape[2], heads.shape[2], dtype=torch.bool).triu(1)
    scores = (heads @ heads.transpose(2, 3) / 4).masked_fill(future, -torch.inf)
    hidden = (scores.softmax(-1) @ heads).transpose(1, 2).flatten(2)
    logits = hidden @ t["head"].double().T
    loss = F.cross_entropy(logits[t["scored"]], t["targets"][t["scored"]].long())
    lse = scores.logsumexp(-1).transpose(1, 2)
    return {"loss": loss.float(), "hidden": hidden.float(), "lse": lse.float()}


def node(op: str, y: str, attrs: object = None, **inputs: str) -> dict[str, object]:
    return {"op": op, "inputs": inputs, "attrs": attrs or {}, "outputs": {"y": y}}


class TorchTest(unittest.TestCase):
    def setUp(self) -> None:
        torch.manual_seed(0)
        self.weft = Context(LIBRARY, device=DEVICE, strict=True)
        self.graph = Graph(self.weft, LOSS)
        self.weights = {n: (torch.randn(50, 32) / 2).requires_grad_() for n in ("table", "head")}

    def graph_of(self, inputs: list[Any], nodes: list[Any], outputs: list[str]) -> Graph:
        document = {"format": "weft-graph/1", "inputs": inputs, "nodes": nodes, "outputs": outputs}
        with tempfile.NamedTemporaryFile("w") as file:
            json.dump(document, file)
            file.flush()
            return Graph(self.weft, file.name)

    def product(self, dtype: str = "f32") -> Graph:
        inputs = [{"name": name, "dtype": dtype, "shape": ["R", "C"]} for name in "ab"]
        return self.graph_of(inputs, [node("mul", "y", a="a", b="b")], ["y"])

    def assert_same_gradients(self, got: torch.Tensor, expected: torch.Tensor) -> None:
        leaves = [weight for weight in self.weights.values() if weight.requires_grad]
        assert_close(torch.autograd.grad(got, leaves), torch.autograd.grad(expected, leaves))

    def test_values_and_gradients_for_any_dims_and_ranks(self) -> None:
        shared = Graph(Context(LIBRARY, device=DEVICE, strict=True, ranks=2), LOSS)
        for graph, rows, length in (self.graph, 2, 7), (self.graph, 1, 19), (shared, 2, 7):
            inputs = batch(rows, length) | self.weights
            got, expected = graph(**inputs), in_pytorch(**inputs)
            assert_close(got, expected)
            seeds = {name: torch.randn_like(output) for name, output in got.items()}
            self.assert_same_gradients(
                *(sum((y[name] * seeds[name]).sum() for name in y) for y in (got, expected))
            )

    def test_unused_outputs_and_frozen_inputs(self) -> None:
        inputs = batch(2, 7) | self.weights
        self.weights["head"].requires_grad = False
        self.assert_same_gradients(self.graph(**inputs)["loss"], in_pytorch(**inputs)["loss"])
        (plan,) = self.graph.plans.values()
        self.assertEqual([n for n in plan.results if n.startswith("grad.")], ["grad.table"])
        with torch.no_grad():
            self.assertFalse(self.graph(**inputs)["loss"].requires_grad)

    def test_an_input_that_no_used_output_reads_gets_zeros(self) -> None:
        self.graph(**batch(2, 7), **self.weights)["lse"].sum().backward()
        assert_close(self.weights["head"].grad, torch.zeros(50, 32), rtol=0, atol=0)

    def test_two_calls_before_one_backward_which_is_repeated(self) -> None:
        batches = [batch(2, 7) | self.weights for _ in range(2)]
        got, expected = (
            f(**batches[0])["loss"] + 3 * f(**batches[1])["loss"] for f in (self.graph, in_pytorch)
        )
        self.assertEqual(len(self.graph.plans), 1)
        got.backward(retain_graph=True)
        self.assert_same_gradients(got, expected)

    def test_an_optimizer_takes_the_same_steps(self) -> None:
        twins = {name: t.detach().clone().requires_grad_() for name, t in self.weights.items()}
        tokens = batch(2, 7)
        for function, weights in (self.graph, self.weights), (in_pytorch, twins):
            for _ in range(3):
                function(**tokens, **weights)["loss"].backward()
                for weight in weights.values():
                    weight.data -= weight.grad
                    weight.grad = None
        assert_close(self.weights, twins)

    def test_the_example_of_the_manual(self) -> None:
        ids, targets, scored = batch(2, 7).values()
        table, head = self.weights.values()

        graph = Graph(Context(LIBRARY, device=DEVICE), LOSS)
        outputs = graph(ids=ids, targets=targets, scored=scored, table=table, head=head)
        outputs["loss"].backward()

        self.assertGreater(min(table.grad.norm(), head.grad.norm()), 0)

    def addresses(self, a: torch.Tensor, b: torch.Tensor, seed: torch.Tensor) -> Any:
        """Those that the library was given in a forward and a backward call, and the results."""
        with mock.patch.object(self.weft, "call", wraps=self.weft.call) as spy:
            y = self.product()(a=a, b=b)["y"]
            gradients = torch.autograd.grad(y, (a, b), seed)
        assert_close((y, *gradients), (a * b, seed * b, seed * a))
        arrays = [x for call in spy.call_args_list for x in call.args if hasattr(x, "capsules")]
        given = {t.name.decode(): t.tensor.data + t.tensor.byte_offset for x in arrays for t in x}
        own = {"a": a, "b": b, "y": y, "grad.y": seed}
        own |= {"grad.a": gradients[0], "grad.b": gradients[1]}
        return given, {name: tensor.data_ptr() for name, tensor in own.items()}

    def test_contiguous_tensors_are_not_copied(self) -> None:
        a, b, seed = torch.randn(3, 5, 3, requires_grad=True)  # Views, with odd offsets.
        given, own = self.addresses(a, b, seed)
        self.assertEqual(given, own)

    def test_strided_tensors_are_copied(self) -> None:
        a, b = torch.randn(3, 5, requires_grad=True), torch.randn(5, 3, requires_grad=True)
        given, own = self.addresses(a.T, b, torch.randn(3).expand(5, 3))
        self.assertEqual({name for name in own if given[name] != own[name]}, {"a", "grad.y"})

    def test_negated_views_keep_their_sign(self) -> None:
        a, b = torch.tensor([[1 + 2j]]).conj().imag, torch.tensor([[3.0]])
        self.assertTrue(a.is_neg() and a.is_contiguous())
        assert_close(self.product("f32")(a=a, b=b)["y"], torch.tensor([[-6.0]]))

    def test_narrow_floats_and_empty_tensors(self) -> None:
        for name, dtype, rows in ("bf16", torch.bfloat16, 3), ("f32", torch.float32, 0):
            a, b = (torch.randn(rows, 4).to(dtype).requires_grad_() for _ in range(2))
            y = self.product(name)(a=a, b=b)["y"]
            y.sum().backward()
            assert_close((y, a.grad, b.grad), (a * b, b, a), rtol=0, atol=0)

    def test_integer_outputs_have_no_gradient(self) -> None:
        inputs = [{"name": n, "dtype": t, "shape": [2]} for n, t in (("x", "f32"), ("i", "i32"))]
        nodes = [node("identity", "j", x="i"), node("add", "y", a="x", b="x")]
        x, i = torch.ones(2, requires_grad=True), torch.tensor([4, 5], dtype=torch.int32)
        assert_close(self.graph_of(inputs, nodes, ["j"])(x=x, i=i), {"j": i})
        outputs = self.graph_of(inputs, nodes, ["j", "y"])(x=x, i=i)
        outputs["y"].sum().backward()
        assert_close((outputs["j"], x.grad), (i, 2 * x))

    def test_state_lasts_between_calls(self) -> None:
        inputs = [{"name": name, "dtype": "f32", "shape": [2]} for name in ("x", "total")]
        inputs[1]["kind"] = "state"
        nodes = [node("add", "y", a="x", b="total"), node("assign", "next", state="total", x="y")]
        graph, x = self.graph_of(inputs, nodes, ["y"]), torch.tensor([1.0, 2.0])
        assert_close([graph(x=x)["y"] for _ in range(3)], [x, 2 * x, 3 * x])
        with self.assertRaisesRegex(WeftError, "state"):
            graph(x=x.requires_grad_())

    def test_errors_are_exceptions(self) -> None:
        inputs = batch(2, 7) | self.weights
        for change, message in (
            ({"ids": inputs["ids"] + 50}, 'node "x"'),
            ({"head": torch.zeros(50, 31)}, r"it is f32\[50,31\], but must be f32\[50,32\]"),
            ({"head": torch.zeros(50, 32, dtype=torch.float64)}, 'input "head"'),
            ({"targets": inputs["targets"][:, :5]}, 'input "targets"'),
        ):
            with self.assertRaisesRegex(WeftError, message):
                self.graph(**inputs | change)
        with self.assertRaisesRegex(TypeError, "the graph takes"):
            self.graph(**self.weights)
        with self.assertRaisesRegex(WeftError, "tpu"):
            Context(LIBRARY, device=b"tpu")
        with self.assertRaisesRegex(TypeError, "rank"):
            Context(LIBRARY, rank=2)
        assert_close(self.graph(**inputs), in_pytorch(**inputs))

    def test_handles_last_as_long_as_they_are_needed(self) -> None:
        inputs = batch(2, 7) | self.weights
        loss, closing = self.graph(**inputs)["loss"], self.weft.context.close
        del self.graph, self.weft
        gc.collect()
        self.assertTrue(closing.alive)
        self.assert_same_gradients(loss, in_pytorch(**inputs)["loss"])
        del loss
        gc.collect()
        self.assertFalse(closing.alive)


if __name__ == "__main__":
    unittest.main()
