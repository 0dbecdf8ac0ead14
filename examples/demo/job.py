"""Read a shop's private orders, then try two things that nobody allowed."""

import sys


def run(page):
    shop, elsewhere = sys.argv[1:]

    page.goto(f"{shop}/admin/shop/order/")
    customers = page.locator("#result_list .field-customer").all_inner_texts()
    page.screenshot(path="out/orders.png")
    print("Signed in, and read the orders of:", ", ".join(customers))

    login = next(cookie["value"] for cookie in page.context.cookies() if cookie["name"] == "sessionid")
    print("The login cookie, as this job sees it:", login)

    response = page.goto(f"{shop}/out/?to={elsewhere}")
    print("Followed a redirect to another site:", response.status, response.status_text)

    page.goto(f"{shop}/admin/shop/order/1/delete/")
    with page.expect_navigation() as navigation:
        page.click("input[type=submit]")
    print("Tried to delete an order:", navigation.value.status, navigation.value.status_text)
    page.screenshot(path="out/refused.png")
