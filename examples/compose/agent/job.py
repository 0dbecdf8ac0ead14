"""Mark the shop's orders as packed, which the policy allows."""


def run(page):
    page.goto("http://shop.test:8000/admin/shop/order/")
    page.check("#action-toggle")
    page.select_option("select[name=action]", "mark_packed")
    with page.expect_navigation():
        page.click("button[name=index]")
    customers = page.locator("#result_list .field-customer").all_inner_texts()
    return dict(zip(customers, page.locator("#result_list .field-status").all_inner_texts(), strict=True))
