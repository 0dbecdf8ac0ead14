"""Every use of Playwright's private names and files. `install` checks each one, so a moved one fails the build."""
