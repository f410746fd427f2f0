"""The pages for people."""

from importlib.resources import files

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse

from glmserve.api import tasks
from glmserve.api.openapi import documented
from glmserve.api.service import service_of
from glmserve.schemas.exports import ReportRequest

router = APIRouter(tags=["Pages"])

# The report is shown in a frame, which takes on this policy beside its own.
_POLICY = "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; frame-ancestors 'none'"


@router.get("/", include_in_schema=False)
def start_page(request: Request) -> Response:
    page = files("glmserve.web").joinpath("static/index.html").read_text("utf-8")
    page = page.replace('="/', f'="{request.scope["root_path"]}/')
    return HTMLResponse(page, headers={"Content-Security-Policy": _POLICY})


@router.get(
    "/models/{model_id}/report",
    response_class=HTMLResponse,
    **documented("report", None, query=ReportRequest, is_job=True),
)
async def report(request: Request, model_id: str) -> Response:
    """One page with the model's verdicts, plots and coefficients, which needs nothing from outside."""
    return await service_of(request).answer(request, tasks.report_model, may_defer=True)
