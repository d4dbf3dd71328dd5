// Calls the head's API.

const TOKEN_KEY = "troupe-token";

export const hasToken = () => Boolean(localStorage.getItem(TOKEN_KEY));

export function setToken(token) {
  if (token) localStorage.setItem(TOKEN_KEY, token);
  else localStorage.removeItem(TOKEN_KEY);
}

export async function get(route, parameters = {}) {
  const query = Object.entries(parameters).map(([name, value]) => `${name}=${encodeURIComponent(value)}`).join("&");
  const response = await fetch(query ? `${route}?${query}` : route,
    { headers: { Authorization: `Bearer ${localStorage.getItem(TOKEN_KEY)}` } });
  if (response.status === 401) {
    setToken(null);
    throw new Error("The head refused that token.");
  }
  if (!response.ok) throw new Error(await response.text());
  return response;
}

export const getJson = async (route, parameters) => (await get(route, parameters)).json();
export const getText = async (route, parameters) => (await get(route, parameters)).text();
export const jobRoute = (id) => `api/jobs/${encodeURIComponent(id)}`;
