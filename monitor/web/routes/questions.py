"""Why a decision was made, and how good a rule is."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Path, Query, Response
from pydantic import BaseModel

from stlwatch.explainer.anchors.anchor import Kind
from stlwatch.explainer.formulas.parse import parse_formula
from stlwatch.monitor.core.events import Explained
from stlwatch.monitor.query.attribution import FiringAttribution
from stlwatch.monitor.web.backend import WebBackend
from stlwatch.monitor.web.jobs import Job

DecisionId = Annotated[str, Query(description="The id of a stored decision, or of a guard's violation.")]


class JobState(BaseModel):
    id: str
    state: Literal["running", "done", "failed"]
    result: Explained | None
    error: str | None

    @classmethod
    def of(cls, job: Job) -> "JobState":
        return cls(id=job.id, state=job.state, result=job.result, error=str(job.error) if job.error else None)


class RuleScore(BaseModel):
    formula: str
    decision: str
    previous: str | None
    kind: Kind
    certified: bool
    precision: float
    precision_lower: float
    precision_on_change: float | None
    coverage: float
    base_rate: float
    matches: int
    summary: str


def routes(backend: WebBackend) -> APIRouter:
    router = APIRouter(tags=["Questions"])

    @router.get("/api/explanation")
    async def explanation(decision_id: DecisionId) -> Explained:
        """Why a decision was made. It answers when the search ends."""
        return await backend.explanation(await backend.firing(decision_id)).outcome()

    @router.post("/api/jobs", status_code=202)
    async def start_job(decision_id: DecisionId, response: Response) -> JobState:
        """Asks for an explanation, and answers at once with the job's id."""
        job = backend.explanation(await backend.firing(decision_id))
        response.headers["Location"] = f"jobs/{job.id}"
        return JobState.of(job)

    @router.get("/api/jobs/{id}")
    async def job(
        id: Annotated[str, Path(description="From `POST /api/jobs`.")],
        wait: Annotated[float, Query(ge=0, le=60, description="Seconds to wait for it to end.")] = 0,
    ) -> JobState:
        """A job's state, with its explanation once it is done."""
        await (found := backend.jobs.find("explanation", id)).wait(wait)
        return JobState.of(found)

    @router.get("/api/attribution")
    async def attribution(
        decision_id: DecisionId, method: Annotated[str, Query(description="Such as shap or lime.")] = "shap"
    ) -> FiringAttribution:
        """How much each sample of each signal spoke for a decision, oldest sample first."""
        return await backend.attribution(await backend.firing(decision_id), method).outcome()

    @router.get("/api/score", response_model=RuleScore)
    async def score(
        rule: Annotated[str, Query(description="Such as `once[0,3](rho > 3500) and psi < -1.2`.")],
        decision: Annotated[str, Query(description="The decision that the rule should imply.")],
        previous: Annotated[str | None, Query(description="Score it only after this decision.")] = None,
    ) -> Any:
        """A rule's precision and coverage on the baseline's held-out windows."""
        parse_formula(rule)
        return await backend.score(rule, decision, previous).outcome()

    return router
