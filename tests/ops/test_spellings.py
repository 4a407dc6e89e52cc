"""Every step that docs/bases.md allows, in each of its spellings, is traced to what PyTorch computes.

The formulas are evaluated with PyTorch, so that thousands of cases need no compiler.
"""

import operator
import re
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from kanmix.ops import expressions as ex
from kanmix.ops.formula import FORMULAS
from kanmix.ops.tracing import trace


def named(names, parameters):
    """Each name as a function and as a method, with every split of its arguments into plain and named ones."""
    values = "abc"[: len(parameters.split())]
    by_name = [f"{name}={value}" for name, value in zip(parameters.split(), values, strict=True)]
    for name in names.split():
        for split in range(len(values) + 1):
            for keywords in (by_name[split:], by_name[split:][::-1]):
                arguments = [*values[:split], *keywords]
                yield f"torch.{name}({', '.join(arguments)})"
                if split:
                    yield f"a.{name}({', '.join(arguments[1:])})"


#: a, b and c are floats, p and q booleans. Any of them may depend on the input, and at least one does.
SPELLINGS = {
    "+": ["a + b", "+a", "a + p", "p + 1", *named("add", "input other")],
    "-": ["a - b", "-a", *named("sub subtract", "input other"), *named("neg negative", "input")],
    "*": ["a * b", "p * a", "p * q", "2 * p - 1", *named("mul multiply", "input other")],
    "/": ["a / b", "p / 2", *named("div divide true_divide", "input other")],
    "**": ["a ** b", "a ** 0", "a ** 3", "a ** -2", "pow(a, b)", *named("pow", "input exponent")],
    **{
        name: [*named(name, "input")]
        for name in ("square", "sqrt", "rsqrt", "reciprocal", "exp", "log", "sin", "cos")
    },
    **{
        name.lower(): [*named(name.lower(), "input"), f"F.{name.lower()}(a)", f"torch.nn.{name}()(a)"]
        for name in ("Tanh", "Sigmoid", "ReLU")
    },
    "silu": ["F.silu(a)", "F.silu(input=a)", "F.silu(a, False)", "torch.nn.SiLU()(a)"],
    "abs": ["abs(a)", *named("abs absolute", "input")],
    "clamp": [*named("clamp clip", "input min max"), "a.clamp(b)", "a.clamp(max=b)", "a.clamp(None, b)"],
    "clamp_min": [*named("clamp_min", "input min")],
    "clamp_max": [*named("clamp_max", "input max")],
    "minimum": [*named("minimum", "input other")],
    "maximum": [*named("maximum", "input other")],
    "comparisons": [
        *(f"a {sign} b" for sign in ("<", "<=", ">", ">=", "==", "!=")),
        *(f"a.sqrt() {sign} b" for sign in ("<", "<=", ">", ">=", "==", "!=")),  # NaN, where a is negative
        *named("lt le gt ge eq ne less less_equal greater greater_equal not_equal", "input other"),
    ],
    "&": ["p & q", "True & p", "p.bitwise_and(q)", "torch.logical_and(p, other=q)"],
    "|": ["p | q", "False | p", "torch.bitwise_or(p, q)", "p.logical_or(q)"],
    "~": ["~p", "p.bitwise_not()", "torch.logical_not(p)", "~(p * q)"],
    "where": [
        *("torch.where(p, a, b)", "torch.where(p, a, other=b)", "torch.where(p, other=b, input=a)"),
        *("torch.where(other=b, condition=p, input=a)", "torch.where(p, 1, -1)", "torch.where(p, q, ~q)"),
        *("a.where(p, b)", "a.where(p, other=b)", "a.where(other=b, condition=p)"),
    ],
    "ones_like": ["torch.ones_like(a)", "torch.ones_like(input=p) & q"],
    "zeros_like": ["torch.zeros_like(a)", "torch.zeros_like(input=p) | q"],
    "detach": ["a.detach() * b", "torch.detach(a) * b"],
    "float": ["p.float()", "a.float()", "p.to(torch.float32)", "p.to(dtype=x.dtype)", "p.type_as(x)"],
    "x.dtype": ["a * torch.tensor(2.5, dtype=x.dtype)", "x * torch.tensor(2.5, dtype=p.dtype)"],
    "x.device": ["a * torch.tensor(2.5, device=x.device)"],
    # x is (rows, inputs, 3), and y is (rows, inputs, 3, 3).
    "None": [
        "x[..., None] * x[..., None, :]",
        "y[..., 1]",
        "y[:, :, -1]",
        "y[..., 1:, ::2]",
        "x[..., [2, 0]]",
    ],
    "unsqueeze": ["x.unsqueeze(-1) * y", "torch.unsqueeze(x, 2) * y", "torch.unsqueeze(dim=-2, input=x) * y"],
    "flatten": [
        *("y.flatten(2)", "torch.flatten(y, -2)", "y.flatten(start_dim=-2)", "y.flatten(-2, -1)"),
        "torch.flatten(torch.stack([y, -y], -1), end_dim=3, start_dim=2)[..., 1]",
    ],
    "cat": [
        *("torch.cat([x, x > 0], -1)", "torch.cat((y, -y), dim=2)", "torch.cat(dim=3, tensors=[y, -y])"),
        *("torch.concat([y, -y], -2)", "torch.concatenate([y, -y], axis=-1)"),
    ],
    "stack": [
        "torch.stack([x, -x], -1)",
        "torch.stack((x, -x), dim=2)",
        "torch.stack(tensors=[y, -y], axis=-2)",
    ],
}
KINDS = ["symbol", "for each input", "shared", "round number", "odd number"]


class Spelled(torch.nn.Module):
    def __init__(self, spelling, kinds):
        super().__init__()
        self.code, self.kinds = compile(spelling, spelling, "eval"), kinds
        self.each = torch.nn.Parameter(torch.randn(3, 2, 3))
        self.shared = torch.nn.Parameter(torch.randn(3, 3))

    def forward(self, x):
        x = x[..., None] * self.each[0]
        names = dict(torch=torch, F=F, x=x, y=x[..., None] * self.shared)
        for index, (name, kind) in enumerate(zip("abcpq", self.kinds, strict=True)):
            i = index % 3
            choices = x + self.shared[i], self.each[i], self.shared[i], 1.5 - i, 0.7 - 0.9 * i
            value = choices[KINDS.index(kind)]
            names[name] = value if name in "abc" else value > 0.1 * index
        result = eval(self.code, names)
        return torch.cat([result.float().flatten(2), x], -1)


def traced_results(formula, x, table, grad):
    """The terms, and the gradients for x and the table, as the kernels derive them."""
    compute = ex.Evaluation(
        dict(
            number=lambda value: torch.full_like(x, value),
            x=lambda _: x,
            entry=lambda column: table[:, column].expand_as(x),
            seed=lambda term: grad[..., term],
            add=operator.add,
            mul=operator.mul,
            below=lambda a, b, then, otherwise: torch.where(a < b, then, otherwise),
            up_to=lambda a, b, then, otherwise: torch.where(a <= b, then, otherwise),
            decay=torch.exp2,
            **{name: getattr(torch, name) for name in ("reciprocal", "round", "sqrt", "log2", "exp2")},
        )
    )
    terms = formula.terms[:-1]
    totals = ex.gradients(dict(enumerate(terms)))
    d_table = [compute(totals.get(ex.entry(column), 0.0)).sum(0) for column in range(formula.columns)]
    return torch.stack([compute(term) for term in terms], -1), compute(totals[ex.X]), torch.stack(d_table, 1)


def is_traced_rightly(spelling, kinds):
    """False if PyTorch itself refuses these kinds of operands."""
    basis, x = Spelled(spelling, kinds), torch.randn(6, 2).requires_grad_()
    try:
        expected = basis(x)
    except (AttributeError, IndexError, RuntimeError, TypeError):
        return False
    traced = trace(basis, 2, x.device)
    assert traced, (spelling, kinds)
    formula, table = FORMULAS[traced[0]], traced[1]
    grad, parameters = torch.randn_like(expected), list(basis.parameters())
    terms, d_x, d_table = traced_results(formula, x.detach().double(), table.detach().double(), grad.double())
    found = terms, d_x, *torch.autograd.grad(table, parameters, d_table.float(), materialize_grads=True)
    wanted = expected, *torch.autograd.grad(expected, [x, *parameters], grad, materialize_grads=True)
    assert torch.equal(terms.isnan(), expected.isnan()), (spelling, kinds)
    for ours, plain in zip((*found, formula.expand(x, table)), (*wanted, expected), strict=True):
        counts = plain.isfinite()
        assert torch.allclose(ours.float()[counts], plain[counts], rtol=2e-4, atol=2e-4), (spelling, kinds)
    return True


@pytest.mark.parametrize("step", SPELLINGS)
def test_each_spelling(step):
    for spelling in dict.fromkeys(SPELLINGS[step]):
        assert is_traced_rightly(spelling, ["symbol"] * 5), spelling


@pytest.mark.slow
@settings(max_examples=500)
@given(
    st.sampled_from(list(SPELLINGS)), st.data(), st.tuples(*[st.sampled_from(KINDS)] * 5), st.integers(0, 99)
)
def test_any_spelling_with_any_operands(step, data, kinds, seed):
    spelling = data.draw(st.sampled_from(SPELLINGS[step]))
    used = sorted(set(re.findall(r"\b[abcpq]\b", spelling))) or ["a"]
    kinds = list(kinds)
    kinds["abcpq".index(data.draw(st.sampled_from(used)))] = "symbol"
    torch.manual_seed(seed)
    is_traced_rightly(spelling, kinds)


@pytest.mark.parametrize(
    "spelling, kinds",
    [
        ("a.where(p, b)", ["shared", "symbol", "symbol", "symbol", "symbol"]),
        ("a.clamp(b, max=c)", ["symbol", "odd number", "odd number", "symbol", "symbol"]),
        ("torch.where(p, a, other=b)", ["shared", "for each input", "symbol", "symbol", "symbol"]),
        ("p & q", ["symbol", "symbol", "symbol", "symbol", "shared"]),
    ],
)
def test_operands_that_are_easily_mixed_up(spelling, kinds):
    assert is_traced_rightly(spelling, kinds)


@pytest.mark.parametrize(
    "spelling", ["p + True", "p * q + q", "~(2 * p)", "(2 * p) & q", "(p + 1) ** -p.square()"]
)
def test_what_floats_would_get_wrong_has_no_formula(spelling):
    basis, x = Spelled(spelling, ["symbol"] * 5), torch.randn(6, 2)
    assert basis(x).shape == (6, 2, 6)
    assert trace(basis, 2, x.device) is None


def test_the_docs_allow_no_other_step():
    page = (Path(__file__).parents[2] / "docs/bases.md").read_text("utf-8")
    table = page.partition("| Kind | Steps |")[2].partition("\n\n")[0].replace(r"\|", "|")
    assert {*re.findall("`(.+?)`", table), "comparisons"} == {*SPELLINGS, "in_features"}
