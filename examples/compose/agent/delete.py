"""Delete the first order, which waits for a person."""


def run(page):
    page.goto("http://shop.test:8000/admin/shop/order/1/delete/")
    with page.expect_navigation(timeout=0):
        page.click("input[type=submit]", timeout=0)
    return page.locator(".messagelist").all_inner_texts()
