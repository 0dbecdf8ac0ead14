import os
from concurrent.futures import ThreadPoolExecutor

from django.contrib.staticfiles.handlers import ASGIStaticFilesHandler
from django.core.asgi import get_asgi_application
from django.core.management import call_command

os.environ["DJANGO_SETTINGS_MODULE"] = "shop.settings"
application = ASGIStaticFilesHandler(get_asgi_application())


def seed():
    from django.contrib.auth.models import User
    from oauth2_provider.models import Application

    from .models import Order

    call_command("migrate", run_syncdb=True, verbosity=0, skip_checks=True)
    User.objects.create_superuser("demo", password=os.environ["APP_PASSWORD"])
    User.objects.create_user("agent")
    for customer, total in [("Corner Bakery", "120.50"), ("Harbour Books", "89.00"), ("Hill Farm", "310.25")]:
        Order.objects.create(customer=customer, total=total)
    Application.objects.create(
        client_id="spa",
        client_type=Application.CLIENT_PUBLIC,
        authorization_grant_type=Application.GRANT_AUTHORIZATION_CODE,
        redirect_uris=os.environ["APP_ORIGIN"] + "/app/",
        skip_authorization=True,
    )


# The server imports this inside its event loop, where Django refuses to use the database.
with ThreadPoolExecutor() as pool:
    pool.submit(seed).result()
