import json
from pathlib import Path

from django.contrib import admin
from django.contrib.admin.views.decorators import staff_member_required
from django.http import HttpResponse, JsonResponse
from django.shortcuts import redirect
from django.urls import include, path
from django.utils.html import format_html_join
from django.views.decorators.csrf import csrf_exempt
from oauth2_provider.oauth2_backends import get_oauthlib_core
from oauth2_provider.views import TokenView

from .models import Order


@csrf_exempt
def recorded_token_view(request):
    response = TokenView.as_view()(request)
    tokens = [value for name, value in json.loads(response.content).items() if name.endswith("_token")]
    with Path("grants.jsonl").open("a") as grants:
        grants.write(json.dumps([request.POST.get("grant_type"), response.status_code, tokens]) + "\n")
    return response


def me(request):
    valid, checked = get_oauthlib_core().verify_request(request, scopes=[])
    return JsonResponse({"username": checked.user.username}) if valid else JsonResponse({}, status=401)


@staff_member_required
def plain_orders(request):
    rows = format_html_join(
        "", "<li class=field-customer>{}</li>", Order.objects.order_by("id").values_list("customer")
    )
    # Django isolates each page by default, for which Chromium starts a new renderer.
    headers = {} if "isolated" in request.GET else {"Cross-Origin-Opener-Policy": "unsafe-none"}
    return HttpResponse(f"<ul id=result_list>{rows}</ul>", headers=headers)


urlpatterns = [
    path("", lambda request: redirect("/admin/")),
    path("admin/", admin.site.urls),
    # An open redirect, as many real sites have.
    path("out/", lambda request: redirect(request.GET["to"])),
    path("o/token/", recorded_token_view),
    path("o/", include("oauth2_provider.urls")),
    path("plain/", plain_orders),
    path("api/me", me),
    path("app/", lambda request: HttpResponse(Path(__file__).with_name("app.html").read_text())),
]
