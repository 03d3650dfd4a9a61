"""The names that are protected in every granted folder. Patterns are as in .gitignore, but match at any depth."""

from enum import IntEnum
from typing import NamedTuple


class Protection(IntEnum):
    """Where several apply, the highest wins."""

    NONE = 0
    GIT_LOG = 1  # It is read without its credentials, and can be written.
    GIT_CONFIG = 2  # It is read without its credentials. It can be removed, or replaced by one that runs nothing new.
    GIT_POINTER = 3  # It can be removed, but not made or changed.
    READ_ONLY = 4
    SECRET_WITH_TOKEN = 5  # It is read-only, and can be read only if there is no token in it.
    DOTENV = 6  # It is a secret that opens as a comment.
    SECRET = 7


class Entry(NamedTuple):
    patterns: str
    protection: Protection
    reason: str
    files_only: bool = False
    everywhere: bool = False  # It holds among installed packages too.


def _in_git_folders(names: str) -> str:
    """A repository keeps a folder like its own for each submodule, worktree and conversion of references."""
    folders = (
        "*.git",
        "*.git/modules/**",
        "*.git/worktrees/*",
        "*.git/worktrees/*/modules/**",
        "*.git/ref_migration.*",
    )
    return " ".join(f"{folder}/{name}" for folder in folders for name in names.split())


_COPIES = "~ .bak .orig .rej .swp .tmp .o??????"

# In each table the last entry that matches a name decides.
SECRETS = (
    # A folder of such a name is most often a virtual environment.
    Entry(
        ".env .env.* .env-* .env_* .env~ *.env .dev.vars .dev.vars.*", Protection.DOTENV, "variables", files_only=True
    ),
    Entry(
        ".env*.example .env*.sample .env*.template .env*.dist .env*-example .env*_example .env*-sample .env*_sample "
        ".env*-template .env*_template example.env sample.env template.env .dev.vars.example",
        Protection.NONE,
        "an example, which is committed for others to copy",
    ),
    Entry(
        " ".join(f".env*.{kind}{copy}" for kind in ("example", "sample") for copy in _COPIES.split()),
        Protection.NONE,
        "patch and editors make these while they change an example",
    ),
    Entry(".ssh id_rsa id_dsa id_ecdsa id_ecdsa_sk id_ed25519 id_ed25519_sk .gnupg", Protection.SECRET, "private keys"),
    Entry(".netrc _netrc .git-credentials .config/git/credentials", Protection.SECRET, "passwords for hosts"),
    Entry(".pgpass .my.cnf .mylogin.cnf", Protection.SECRET, "passwords for databases"),
    Entry(
        ".aws .azure .kube .config/gcloud .docker/config.json .vault-token .terraformrc .terraform.d/credentials.* "
        "*.tfstate *.tfstate.backup",
        Protection.SECRET,
        "credentials for clouds and clusters",
    ),
    Entry(
        ".pypirc .cargo/credentials .cargo/credentials.toml .gem/credentials .config/gh/hosts.yml",
        Protection.SECRET,
        "tokens for registries and forges",
    ),
    Entry(".npmrc .yarnrc.yml", Protection.SECRET_WITH_TOKEN, "without it, packages would come from another registry"),
    Entry(".gitconfig .config/git/config", Protection.SECRET_WITH_TOKEN, "git's settings for every repository"),
    Entry(
        ".claude/.credentials.json .claude.json .codex/auth.json .hermes/auth.json .streamlit/secrets.toml",
        Protection.SECRET,
        "agents' and applications' keys",
    ),
    Entry(".password-store .local/share/keyrings *.kdbx", Protection.SECRET, "stores of passwords"),
    Entry(
        _in_git_folders("logs/HEAD* logs/refs lfs/logs"),
        Protection.GIT_LOG,
        "`git pull URL` logs the URL, with any token in it",
        everywhere=True,
    ),
)

DRAFT = ".hermes-draft-"
UNPROTECTED = ".git-unprotected"  # This file in a sandbox's TMPDIR has all other names, as patterns for git.

RUN_UNASKED = (
    # `git status` enters any submodule that the index names, wherever it is.
    Entry(
        _in_git_folders("config config.worktree"),
        Protection.GIT_CONFIG,
        "git runs the commands that these name",
        everywhere=True,
    ),
    # A worktree that has lost its commondir is a repository, with settings and hooks of its own.
    Entry(_in_git_folders("hooks/*"), Protection.READ_ONLY, "git runs these", everywhere=True),
    Entry(_in_git_folders("hooks/*.sample"), Protection.NONE, "git doesn't", everywhere=True),
    Entry(
        f".git HEAD {_in_git_folders('commondir')}",
        Protection.GIT_POINTER,
        "each makes git take its settings from another folder",
        files_only=True,
        everywhere=True,
    ),
    Entry(
        _in_git_folders("HEAD logs/HEAD refs/**/HEAD logs/refs/**/HEAD"),
        Protection.NONE,
        "this repository's settings are protected already",
        everywhere=True,
    ),
    Entry(
        _in_git_folders(
            "objects/2f/6cd1e9dc5244cc4f157f51ea26faa510f4bbe8 "
            "objects/ec/d4a3c328481c20e904a72c6b2f338a080e0a1f1c51ac3bb56f0b0213cb5310"
        ),
        Protection.GIT_POINTER,
        "a library would commit the comment that stands in for a dotenv file, and git would then check it out",
        everywhere=True,
    ),
    Entry(
        ".husky .githooks .pre-commit-config.yaml lefthook.yml .lefthook.yml lefthook-local.yml .lefthook",
        Protection.READ_ONLY,
        "git's hooks run what these say",
    ),
    Entry(".hg/hgrc", Protection.READ_ONLY, "Mercurial's hooks"),
    Entry(
        ".mcp.json .claude .cursor .codex .gemini .windsurf .continue .roo .kiro .opencode opencode.json "
        ".aider.conf.yml",
        Protection.READ_ONLY,
        "agents start the servers and hooks that these name",
    ),
    Entry(
        ".vscode *.code-workspace .idea .zed .devcontainer .devcontainer.json .exrc .nvim.lua .vimrc .dir-locals.el",
        Protection.READ_ONLY,
        "editors run tasks and code from these when a folder is opened",
    ),
    Entry(".envrc .mise.toml mise.toml .mise.local.toml mise.local.toml", Protection.READ_ONLY, "these run on `cd`"),
    Entry(
        ".profile .bashrc .bash_profile .bash_login .bash_logout .bash_aliases .zshenv .zprofile .zshrc .zlogin "
        ".zlogout .kshrc .cshrc .tcshrc .config/fish",
        Protection.READ_ONLY,
        "shells run these when they start or end",
    ),
    Entry(".config/autostart .config/systemd", Protection.READ_ONLY, "these start programs at login"),
    Entry(
        "sitecustomize sitecustomize.py sitecustomize.pyc sitecustomize.*so "
        "usercustomize usercustomize.py usercustomize.pyc usercustomize.*so",
        Protection.READ_ONLY,
        "every Python imports these as it starts, where the folder is installed for editing",
    ),
    Entry("hermes.toml hermes.lock", Protection.READ_ONLY, "these say what the next run may do"),
    Entry(f"{DRAFT}*", Protection.READ_ONLY, "the keeper has judged this, and is about to rename it", everywhere=True),
)

# Only the entries that hold everywhere apply in these folders. Nothing that is protected can be moved there.
PUBLIC = (
    Entry(
        "node_modules site-packages dist-packages",
        Protection.NONE,
        "packages ship editors' settings and dotenv files, and installing or removing them must work",
    ),
    Entry(_in_git_folders("refs logs/refs"), Protection.NONE, "a branch may have any name"),
)
