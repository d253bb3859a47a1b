"""Files that some program runs or obeys unasked. No such list is complete, so it is no substitute for the diff."""

import re

# A pattern matches a path's last components, in any letter case. One that ends in a slash covers all below it.
# The first to match decides.
_PATTERNS = {
    "": ".git/COMMIT_EDITMSG .git/logs/ .git/worktrees/*/COMMIT_EDITMSG .git/worktrees/*/logs/",
    "it changes the repository's history or index": ".git/refs/ .git/index .git/worktrees/*/index",
    "git runs or obeys it": """
        *.git *.git/ HEAD .gitconfig .config/git/ .gitmodules .gitattributes .githooks/ githooks/ .git-hooks/
        git-hooks/ .husky/ .huskyrc* .pre-commit-config.y*ml *lefthook*.y*ml lefthook*.toml .lintstagedrc*
        lint-staged.config.* .overcommit.yml""",
    "version control runs or obeys it": ".hg/ .hgrc .svn/ .jj/ .sl/",
    "it runs on entering the folder": """
        .envrc .envrc.* .direnv/ .config/direnv/ .env .env.local .autoenv* mise*.toml .mise*.toml .mise/
        .config/mise/ .tool-versions flake.nix shell.nix devenv.* devbox.json""",
    "a shell or a login runs it": """
        .bashrc .bashrc.d/ .bash_profile .bash_login .bash_logout .bash_aliases .bash_completion .profile .zshrc
        .zshenv .zprofile .zlogin .zlogout .oh-my-zsh/ .kshrc .cshrc .tcshrc .login .config/fish/ .inputrc
        .tmux.conf .screenrc .xinitrc .xprofile .xsession* .pam_environment .ssh/ .local/bin/ bin/activate*
        activate.d/ *profile.ps1""",
    "the system runs it": """
        /etc/ /usr/bin/ /usr/local/bin/ .config/autostart/ .config/systemd/ .config/environment.d/
        *.desktop *.service *.timer crontab cron.*/ spool/cron/ LaunchAgents/""",
    "continuous integration runs it": """
        .github/workflows/ .github/actions/ action.y*ml .gitlab-ci.y*ml .gitlab/ci/ .circleci/ .ci/ .buildkite/
        .gitea/workflows/ .forgejo/workflows/ .woodpecker* .woodpecker/ .drone.y*ml .travis.yml *appveyor.yml
        azure-pipelines*.y*ml bitbucket-pipelines.yml cloudbuild.y*ml buildspec.y*ml Jenkinsfile* .readthedocs.y*ml""",
    "an editor or a debugger runs it": """
        .vscode/ *.code-workspace .idea/ .run/ .zed/ .helix/ .devcontainer/ .devcontainer.json .gitpod.yml
        *.sublime-project .vimrc .vim/ .exrc .nvimrc .nvim.lua .lazy.lua .config/nvim/ .emacs .emacs.d/
        .dir-locals*.el .gdbinit .lldbinit .pdbrc .Rprofile .Renviron .ipython/ .jupyter/ startup.jl""",
    "an agent runs or obeys it": """
        .claude/ .claude.json .claude-plugin/ CLAUDE.md CLAUDE.local.md AGENTS.md AGENTS.override.md .agents/
        GEMINI.md .gemini/ .codex/ .mcp.json mcp.json .cursor/ .cursorrules .windsurf/ .windsurfrules .clinerules
        .clinerules/ .continue/ .roo/ .kiro/ .aider* .opencode/ opencode.json* copilot-instructions.md
        .github/instructions/ .github/hooks/ sandbox.y*ml sandbox.py""",
    "Python or pytest loads it": """
        *.pth *.pyc sitecustomize.py usercustomize.py sitecustomize/ usercustomize/ site-packages/ dist-packages/
        entry_points.txt pyvenv.cfg .venv/bin/ venv/bin/ conftest.py pytest.ini .pytest.ini pytest.toml""",
    "installing or building runs it": """
        package.json .npmrc .yarnrc* .yarn/ .pnpmfile.* .pnp.* pnpm-workspace.yaml bunfig.toml binding.gyp
        node_modules/ setup.py setup.cfg pyproject.toml hatch_build.py tox.ini noxfile.py pip.conf uv.toml
        .condarc build.rs .cargo/ rust-toolchain* Gemfile *.gemspec .bundle/ composer.json *.gradle *.gradle.kts
        gradle/wrapper/ .mvn/ pom.xml Directory.Build.* Vagrantfile""",
    "a linter or a test runner loads it": """
        eslint.config.* .eslintrc*js prettier.config.* .prettierrc*js jest.config.* vitest.config.* vite.config.*
        babel.config.* .pylintrc pylintrc mypy.ini .rubocop.yml .rspec""",
}


def _expression(pattern: str) -> str:
    body = "[^/]*".join(map(re.escape, pattern.strip("/").split("*")))
    return ("^/" if pattern.startswith("/") else "/") + body + ("(?:/|$)" if pattern.endswith("/") else "$")


_TRIGGERS = {
    reason: re.compile("|".join(map(_expression, patterns.split())), re.IGNORECASE)
    for reason, patterns in _PATTERNS.items()
}


def trigger(host_path: str) -> str | None:
    """Return why a file at this path would take effect by itself, if it would."""
    if host_path.count("/.git/") > 1:  # a repository inside one of git's harmless folders
        return "git runs or obeys it"
    return next((reason or None for reason, expression in _TRIGGERS.items() if expression.search(host_path)), None)
