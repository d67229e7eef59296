//! Finds a file's imports without running it. Jsonnet allows only a literal as a path.

use rsjsonnet_lang::{
    arena::Arena,
    interner::StrInterner,
    lexer::Lexer,
    span::SpanManager,
    token::{STokenKind, TokenKind},
};

pub(super) struct Import {
    pub path: String,
    /// If not, it is read as text or as bytes.
    pub is_code: bool,
}

/// A file that cannot be read has none.
pub(super) fn imports(source: &str) -> Vec<Import> {
    let arena = Arena::new();
    let interner = StrInterner::new();
    let mut spans = SpanManager::new();
    let (context, _) = spans.insert_source_context(source.len());
    let lexer = Lexer::new(&arena, &arena, &interner, &mut spans, context, source.as_bytes());
    let tokens = lexer.lex_to_eof(false).unwrap_or_default();
    let mut imports = Vec::new();
    for pair in tokens.windows(2) {
        if let (TokenKind::Simple(keyword), TokenKind::String(path)) = (pair[0].kind, pair[1].kind)
            && matches!(keyword, STokenKind::Import | STokenKind::Importstr | STokenKind::Importbin)
        {
            imports.push(Import { path: path.to_owned(), is_code: keyword == STokenKind::Import });
        }
    }
    imports
}
