"""Trains ranker.onnx on synthetic relevance judgements. Requires torch and onnx."""

from pathlib import Path

import torch
from torch import nn

QUERY_FEATURES = 4
DOCUMENT_FEATURES = 12
RESULTS_PER_QUERY = 20


class Ranker(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.intent = nn.Linear(QUERY_FEATURES, 8)
        self.hidden = nn.Linear(8 + DOCUMENT_FEATURES, 32)
        self.head = nn.Linear(32, 1)

    def forward(self, query: torch.Tensor, document: torch.Tensor) -> torch.Tensor:
        features = torch.cat([self.intent(query).tanh(), document], dim=-1)
        return self.head(self.hidden(features).relu())


def generate_judgements(query_count: int) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Relevance is a text-match score plus a freshness term that the query weights."""
    query = torch.randn(query_count, 1, QUERY_FEATURES).expand(-1, RESULTS_PER_QUERY, -1)
    document = torch.randn(query_count, RESULTS_PER_QUERY, DOCUMENT_FEATURES)
    relevance = document[..., :3].sum(-1) + 2 * query[..., 0].sigmoid() * document[..., 3]
    return query, document, relevance + 0.3 * torch.randn_like(relevance)


def main() -> None:
    torch.manual_seed(0)
    ranker = Ranker()
    optimizer = torch.optim.Adam(ranker.parameters(), lr=0.01)
    for _ in range(500):
        query, document, relevance = generate_judgements(32)
        loss = nn.functional.cross_entropy(ranker(query, document)[..., 0], relevance.softmax(-1))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    batch = {0: "batch"}
    torch.onnx.export(
        ranker.eval(),
        (torch.zeros(2, QUERY_FEATURES), torch.zeros(2, DOCUMENT_FEATURES)),
        Path(__file__).with_name("ranker.onnx"),
        input_names=["query", "document"],
        output_names=["score"],
        dynamic_axes={"query": batch, "document": batch, "score": batch},
        dynamo=False,  # The other exporter records the paths of the machine that it runs on.
    )


if __name__ == "__main__":
    main()
