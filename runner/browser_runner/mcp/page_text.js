// The text of an element as a reader sees it. Unlike innerText, it has shadow trees, fields' values and table columns.
(root, withLinks) => {
  const [BREAK, KEPT_SPACE] = ["\x01", "\x02"]; // Until the end, so that only the page's layout spaces are collapsed.

  function fieldText(field) {
    if (field.localName === "select") return [...field.selectedOptions].map((option) => option.label).join(", ");
    if (field.type === "checkbox" || field.type === "radio") return field.checked ? "x" : KEPT_SPACE;
    return field.type === "password" ? "*".repeat(field.value.length) : field.value;
  }

  function childrenOf(element) {
    if (element.localName === "slot" && element.assignedNodes().length) return element.assignedNodes();
    if (element.localName === "details" && !element.open) return element.querySelectorAll(":scope > summary");
    return (element.shadowRoot ?? element).childNodes;
  }

  function textOf(node, outer) {
    if (node.nodeType === Node.TEXT_NODE) {
      if (outer.visibility !== "visible") return "";
      return outer.whiteSpaceCollapse === "collapse" ? node.data.replace(/\s+/g, " ") : node.data.replaceAll(" ", KEPT_SPACE);
    }
    if (node.nodeType !== Node.ELEMENT_NODE || node.matches("script, style, noscript, iframe")) return "";
    const style = getComputedStyle(node);
    if (style.display === "none") return "";
    if (node.localName === "br") return "\n";
    if (node.matches("input, textarea, select, img")) {
      const text = node.localName === "img" ? node.alt : fieldText(node);
      return text && style.visibility === "visible" ? ` [${text}] ` : "";
    }
    let text = [...childrenOf(node)].map((child) => textOf(child, style)).join("");
    const flat = () => text.replace(/[\s\x01]+/g, " ").trim();
    if (withLinks && node.matches("a[href]")) text = `[${flat() || node.ariaLabel || ""}](${node.href})`;
    if (/^h[1-6]$/.test(node.localName) && flat()) text = `${"#".repeat(node.localName[1])} ${flat()}`;
    if (node.matches("td, th, [role=cell], [role=gridcell], [role=columnheader]") && !node.querySelector("table, pre"))
      return `${node.previousElementSibling ? " | " : ""}${flat()}`;
    if (style.display === "inline" || style.display === "contents") return text;
    const inRow = style.display.startsWith("inline") || (outer.display.endsWith("flex") && outer.flexDirection === "row");
    return inRow ? ` ${text} ` : BREAK + text + BREAK;
  }

  const text = textOf(root, getComputedStyle(root)).replace(/ +/g, " ");
  return text.replace(/ ?(?:\x01 ?)+/g, "\n").replace(/ ?\n ?/g, "\n").trim().replaceAll(KEPT_SPACE, " ");
}
